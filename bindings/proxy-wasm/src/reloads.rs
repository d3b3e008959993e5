//! Which config of a policy is in force.
//!
//! After a reload the old config lives on until its connections have drained, and Envoy does not tell a filter
//! which is which. So a config claims the shared state only on [`Evidence`] that it is the newest, and a request
//! that arrives through an older one gets the settings that are in force.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use tripline::Nanos;
use tripline::proxy::Evidence;

use crate::host;
use crate::worker_policy::WorkerPolicy;

/// The configs of one policy name that this VM has, oldest first.
type Versions = RefCell<Vec<Rc<WorkerPolicy>>>;

thread_local! {
    static VERSIONS: RefCell<BTreeMap<Rc<str>, Weak<Versions>>> = RefCell::default();
    static NEWEST_CONNECTION: Cell<Option<u64>> = const { Cell::new(None) };
}

/// A policy as one config has it.
pub struct Version {
    pub policy: Rc<WorkerPolicy>,
    versions: Rc<Versions>,
    /// When it was loaded, until Envoy has shown that it took the config.
    loaded_at: Cell<Option<Nanos>>,
}

impl Version {
    pub fn new(policy: Rc<WorkerPolicy>, loaded_at: Nanos) -> Self {
        let versions = VERSIONS.with_borrow_mut(|by_name| {
            let versions: Rc<Versions> =
                by_name.get(&policy.name).and_then(Weak::upgrade).unwrap_or_default();
            by_name.insert(policy.name.clone(), Rc::downgrade(&versions));
            versions
        });
        versions.borrow_mut().push(policy.clone());
        Self { policy, versions, loaded_at: Cell::new(Some(loaded_at)) }
    }

    pub fn is_in_force(&self) -> bool {
        self.policy.replica.borrow().is_in_force()
    }

    /// The policy for the current request, which has come through this config.
    pub fn for_request(&self) -> Rc<WorkerPolicy> {
        let connection = host::integer_property(&["connection_id"]);
        let is_new_connection = connection > NEWEST_CONNECTION.get();
        if is_new_connection {
            NEWEST_CONNECTION.set(connection);
        }
        let has_rival =
            self.versions.borrow().iter().any(|other| other.fingerprint != self.policy.fingerprint);
        if !has_rival && self.loaded_at.get().is_none() && self.is_in_force() {
            return self.policy.clone();
        }

        let new_connection = if is_new_connection { connection.map(Evidence::NewConnection) } else { None };
        let in_force = self.claim(new_connection);
        let versions = self.versions.borrow();
        let mut candidates = std::iter::once(&self.policy).chain(versions.iter().rev());
        let chosen = candidates.find(|policy| policy.fingerprint == in_force).unwrap_or(&self.policy);
        if !chosen.replica.borrow().is_in_force() && chosen.fingerprint == in_force {
            claim(chosen, &[]);
        }
        chosen.clone()
    }

    /// Claims the state if this config is newer than the one in force, or none is. Gives the fingerprint of the
    /// settings that are then in force.
    pub fn claim(&self, more: Option<Evidence>) -> u64 {
        let evidence: Vec<_> = self.loaded_at.take().map(Evidence::Loaded).into_iter().chain(more).collect();
        claim(&self.policy, &evidence)
    }

    /// The config is gone. The newest that is left takes over; with none, the policy's gauges read zero.
    pub fn retire(&self) {
        self.versions.borrow_mut().retain(|other| !Rc::ptr_eq(other, &self.policy));
        let versions = self.versions.borrow();
        if versions.is_empty() {
            VERSIONS.with_borrow_mut(|by_name| by_name.remove(&self.policy.name));
        }
        self.policy.publish();
        let was_taken = self.loaded_at.get().is_none();
        let has_twin = versions.iter().any(|other| other.fingerprint == self.policy.fingerprint);
        if !was_taken || has_twin {
            return;
        }
        let is_unclaimed = self.policy.update("", |replica, store| replica.release(store));
        if is_unclaimed || !versions.is_empty() {
            self.policy.zero_gauges();
        }
        for other in versions.iter().rev() {
            claim(other, &[]);
            other.publish();
        }
    }
}

fn claim(policy: &Rc<WorkerPolicy>, evidence: &[Evidence]) -> u64 {
    let was_in_force = policy.replica.borrow().is_in_force();
    let in_force = policy.replica.borrow_mut().claim(&mut host::SharedData, evidence);
    if in_force == policy.fingerprint && !was_in_force {
        policy.publish();
    }
    in_force
}
