//! What a registry keeps for each name, apart from its policies.

use std::ops::{Index, IndexMut};

use indexmap::IndexMap;
use slab::Slab;

use crate::base::counters::Counters;
use crate::base::event::Topic;
use crate::engine::policy::Policy;
use crate::settings::ValidSettings;
use crate::telemetry::PackedBreakers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NameId(u32);

#[derive(Debug)]
pub(super) struct Name {
    pub text: Box<str>,
    pub settings: ValidSettings,
    /// Whether the config lacks it now. Its policies keep their settings and state, in case it comes back.
    pub is_removed: bool,
    /// How many of its policies are live or packed.
    pub entries: u32,
    /// The totals of its policies that are no longer live.
    pub totals: Option<Box<Counters>>,
    pub packed_breakers: PackedBreakers,
    /// Whether one of its policies has given the warnings about its current settings.
    has_warned: bool,
    /// Its settings before the reload that is under way, if that changes them.
    pub former_settings: Option<ValidSettings>,
}

impl Name {
    /// Every key has the same settings, so only the first policy keeps its warnings about them.
    pub fn drop_repeated_warnings(&mut self, policy: &mut Policy) {
        if std::mem::replace(&mut self.has_warned, true) {
            policy.events.pending.retain(|event| event.topic() != Topic::Warning);
        }
    }

    /// Takes its settings from a new config, which may not have any.
    pub fn reload(&mut self, settings: Option<&ValidSettings>) {
        self.is_removed = settings.is_none();
        let Some(settings) = settings else { return };
        let former = std::mem::replace(&mut self.settings, settings.clone());
        if former != *settings {
            self.former_settings = Some(former);
            self.has_warned = false;
        }
    }

    pub fn totals_mut(&mut self) -> &mut Counters {
        self.totals.get_or_insert_default()
    }
}

#[derive(Debug, Default)]
pub(super) struct Names {
    ids: IndexMap<String, NameId>,
    names: Slab<Name>,
}

impl Names {
    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn find(&self, text: &str) -> Option<NameId> {
        self.ids.get(text).copied()
    }

    pub fn find_or_add(&mut self, text: &str, settings: &ValidSettings) -> NameId {
        if let Some(id) = self.find(text) {
            return id;
        }
        let name = Name {
            text: text.into(),
            settings: settings.clone(),
            is_removed: false,
            entries: 0,
            totals: None,
            packed_breakers: PackedBreakers::default(),
            has_warned: false,
            former_settings: None,
        };
        let id = NameId(self.names.insert(name) as u32);
        self.ids.insert(text.into(), id);
        id
    }

    pub fn remove(&mut self, id: NameId) {
        self.ids.swap_remove(&*self.names.remove(id.0 as usize).text);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Name> {
        self.names.iter().map(|(_, name)| name)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        self.names.iter_mut().map(|(_, name)| name)
    }
}

impl Index<NameId> for Names {
    type Output = Name;

    #[inline]
    fn index(&self, id: NameId) -> &Name {
        &self.names[id.0 as usize]
    }
}

impl IndexMut<NameId> for Names {
    #[inline]
    fn index_mut(&mut self, id: NameId) -> &mut Name {
        &mut self.names[id.0 as usize]
    }
}
