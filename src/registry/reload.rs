//! What a new config does to a registry's policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::names::NameId;
use super::table::Slot;
use super::{Member, Registry, is_permanent};
use crate::base::time::Nanos;
use crate::config::Config;
use crate::engine::policy::Policy;
use crate::settings::ValidSettings;

struct Change {
    from: ValidSettings,
    to: ValidSettings,
}

impl<H: Member> Registry<H> {
    /// Takes a new config, and keeps the state of every policy, live or packed.
    ///
    /// A policy whose name the config no longer has keeps its last settings, for those who hold it.
    pub fn reload(&mut self, config: Arc<Config>, now: Nanos) {
        let old = std::mem::replace(&mut self.config, config);
        let mut changes = BTreeMap::new();
        for (id, name) in self.names.iter_mut() {
            let Some(from) = name.last_settings.take().or_else(|| old.find(&name.text).cloned()) else {
                continue;
            };
            match self.config.find(&name.text) {
                None => name.last_settings = Some(from),
                Some(to) if *to == from => {}
                Some(to) => {
                    name.expect_new_warnings();
                    changes.insert(id, Change { from, to: to.clone() });
                }
            }
        }
        self.reconfigure_live(now);
        if !changes.is_empty() {
            self.reconfigure_packed(&changes, now);
        }
    }

    fn reconfigure_live(&mut self, now: Nanos) {
        for index in self.table.live_indexes().collect::<Vec<_>>() {
            let entry = &mut self.table[index];
            let name = &mut self.names[entry.name];
            let Slot::Live(live) = &mut entry.slot else { continue };
            if let Some(settings) = self.config.find(&name.text) {
                live.member.with_policy(|policy| {
                    policy.reconfigure(settings.clone(), now);
                    name.drop_repeated_warnings(policy);
                });
            }
            live.protected_until = Nanos::ZERO;

            let is_permanent = is_permanent(&self.config, &name.text, &entry.key);
            if is_permanent == live.is_permanent() {
                continue;
            }
            self.table.unlist(index);
            self.table.list(index, is_permanent);
            if is_permanent {
                self.capacity.release();
            } else {
                self.capacity.take();
            }
        }
    }

    /// A longer period or open wait protects a key for longer, so this cannot be put off until its next lookup.
    fn reconfigure_packed(&mut self, changes: &BTreeMap<NameId, Change>, now: Nanos) {
        for entry in self.table.entries_mut() {
            let Slot::Packed(packed) = &mut entry.slot else { continue };
            let Some(change) = changes.get(&entry.name) else { continue };
            if packed.is_expired(now) {
                continue;
            }
            let mut policy = Policy::new(change.from.clone(), 0, now);
            policy.unpack(packed);
            policy.reconfigure(change.to.clone(), now);
            let Some(repacked) = policy.pack(now) else { continue };
            let breakers = &mut self.names[entry.name].packed_breakers;
            breakers.remove(packed);
            breakers.add(&repacked);
            breakers.note_wait(policy.open_until());
            *packed = repacked;
        }
    }
}
