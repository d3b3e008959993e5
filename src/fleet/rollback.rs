//! Lets a proxy try a visit again, when another of its workers has changed the policy first.

use super::link::Link;
use super::{Fleet, link_ids};
use crate::engine::policy::Policy;

/// All that a visit to one policy changes in the fleet.
pub(crate) struct SavedLinks(Vec<(String, Link)>);

impl Fleet {
    pub(crate) fn save_links(&self, name: &str, policy: &Policy) -> SavedLinks {
        let saved = |(_, id): (_, String)| {
            let link = self.links.get(&id).cloned().unwrap_or_default();
            (id, link)
        };
        SavedLinks(link_ids(name, None, policy).map(saved).collect())
    }

    pub(crate) fn restore_links(&mut self, saved: &SavedLinks) {
        self.links.extend(saved.0.iter().cloned());
    }
}
