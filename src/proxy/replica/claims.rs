//! Which config the shared state is fitted to, while several of them are alive.

use super::{Input, Replica};
use crate::base::time::Nanos;
use crate::proxy::shared_state::Claim;
use crate::proxy::store::Store;

/// Why a config may be the one that is in force now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// It was loaded at this time, and the proxy has accepted it.
    Loaded(Nanos),
    /// It serves a connection with this id, which the worker has not seen before. Going back to a config that
    /// still drains shows only like this, since the proxy does not load it again.
    NewConnection(u64),
}

impl Replica {
    /// Tells these settings from those of another config that shares the state.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// Whether the state was fitted to these settings when it was last read.
    pub fn is_in_force(&self) -> bool {
        self.state.claim.settings == self.fingerprint
    }

    /// Fits the state to these settings, as [`Policy::reconfigure`] does, if any of the evidence shows that their
    /// config is the newest, or no config is in force. Gives the fingerprint of the settings that are then in force.
    pub fn claim(&mut self, store: &mut impl Store, evidence: &[Evidence]) -> u64 {
        let settings = self.fingerprint;
        self.update(store, Input::Other, |transaction| {
            let old = transaction.claim;
            let now = transaction.now;
            let newer = evidence.iter().find_map(|evidence| match *evidence {
                Evidence::Loaded(at) if at >= old.since => Some(Claim { settings, since: at, ..old }),
                Evidence::NewConnection(id) if id > old.connection => {
                    Some(Claim { settings, since: now, connection: id })
                }
                _ => None,
            });
            let vacant = (old.settings == Claim::NOBODY).then_some(Claim { settings, ..old });
            if let Some(claim) = newer.or(vacant)
                && old.settings != settings
            {
                transaction.refit(claim);
            }
            // The config in force notes its connections, so that no earlier one can speak for an older config.
            for evidence in evidence {
                if let Evidence::NewConnection(id) = *evidence
                    && transaction.claim.settings == settings
                {
                    transaction.claim.connection = transaction.claim.connection.max(id);
                }
            }
            transaction.claim.settings
        })
    }

    /// Gives up the claim of a config that is gone, and says whether no config is then in force.
    pub fn release(&mut self, store: &mut impl Store) -> bool {
        let settings = self.fingerprint;
        self.update(store, Input::Other, |transaction| {
            if transaction.claim.settings == settings {
                transaction.claim.settings = Claim::NOBODY;
            }
            transaction.claim.settings == Claim::NOBODY
        })
    }
}
