//! The fail-overs of a registry, which follow its reloads and its drain.

use std::any::TypeId;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::Registry;
use crate::failover::SharedFailover;

/// A fail-over keeps its registry alive, and not the other way round.
pub(super) struct KnownFailover {
    target_type: TypeId,
    shared: Weak<SharedFailover>,
}

impl Registry {
    pub(super) fn failovers(&self) -> Vec<Arc<SharedFailover>> {
        self.0.failovers.lock().iter().filter_map(|known| known.shared.upgrade()).collect()
    }

    pub(crate) fn find_failover<T: 'static>(&self, name: &str) -> Option<Arc<SharedFailover>> {
        let of_type: Vec<_> = {
            let all = self.0.failovers.lock();
            let of_type = all.iter().filter(|known| known.target_type == TypeId::of::<T>());
            of_type.filter_map(|known| known.shared.upgrade()).collect()
        };
        of_type.into_iter().find(|failover| failover.own.name() == name)
    }

    pub(crate) fn add_failover<T: 'static>(&self, failover: SharedFailover) -> Arc<SharedFailover> {
        let failover = Arc::new(failover);
        let mut all = self.0.failovers.lock();
        all.retain(|known| known.shared.strong_count() > 0);
        all.push(KnownFailover { target_type: TypeId::of::<T>(), shared: Arc::downgrade(&failover) });
        if self.0.is_draining.load(Relaxed) {
            failover.own.shared.lock().core.drain();
        }
        failover
    }
}
