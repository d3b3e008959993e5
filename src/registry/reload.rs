//! What a new config does to a registry's policies.

use std::sync::Arc;

use super::table::Slot;
use super::{Member, Registry, is_permanent};
use crate::base::time::Nanos;
use crate::config::Config;
use crate::engine::policy::Policy;

impl<H: Member> Registry<H> {
    /// Takes a new config, and keeps the state of every policy, live or packed.
    ///
    /// A policy whose name the config no longer has keeps its last settings, for those who hold it.
    pub fn reload(&mut self, config: Arc<Config>, now: Nanos) {
        self.config = config;
        for name in self.names.iter_mut() {
            name.reload(self.config.find(&name.text));
        }
        self.reconfigure_live(now);
        if self.names.iter().any(|name| name.former_settings.is_some()) {
            self.reconfigure_packed(now);
            self.names.iter_mut().for_each(|name| name.former_settings = None);
        }
    }

    fn reconfigure_live(&mut self, now: Nanos) {
        for index in self.table.live_indexes().collect::<Vec<_>>() {
            let entry = &mut self.table[index];
            let name = &mut self.names[entry.name];
            let Slot::Live(live) = &mut entry.slot else { continue };
            if !name.is_removed {
                live.member.with_policy(|policy| {
                    policy.reconfigure(name.settings.clone(), now);
                    name.drop_repeated_warnings(policy);
                });
            }
            live.protected_until = Nanos::ZERO;

            let is_permanent = is_permanent(&self.config, &name.text, &entry.key);
            if is_permanent == live.is_permanent {
                continue;
            }
            self.table.set_permanent(index, is_permanent);
            if is_permanent {
                self.capacity.release();
            } else {
                self.capacity.take();
            }
        }
    }

    /// A longer period or open wait protects a key for longer, so this cannot be put off until its next lookup.
    fn reconfigure_packed(&mut self, now: Nanos) {
        for entry in self.table.entries_mut() {
            let Slot::Packed(packed) = &mut entry.slot else { continue };
            let name = &mut self.names[entry.name];
            let Some(former_settings) = &name.former_settings else { continue };
            if packed.is_expired(now) {
                continue;
            }
            let mut policy = Policy::new(former_settings.clone(), 0, now);
            policy.unpack(packed);
            policy.reconfigure(name.settings.clone(), now);
            let Some(repacked) = policy.pack(now) else { continue };
            name.packed_breakers.remove(packed.state());
            name.packed_breakers.add(repacked.state(), policy.open_until());
            *packed = repacked;
        }
    }
}
