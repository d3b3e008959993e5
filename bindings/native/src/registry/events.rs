//! Listeners for all the policies of a registry.

use std::fmt;
use std::sync::Arc;

use tripline::{Event, Topic};

use super::Registry;
use crate::events::Listener;
use crate::label::Label;
use crate::{ListenerId, Policy};

/// An event, with the policy that it happened in. It displays as one line, such as
/// `storage[eu]: circuit breaker went from CLOSED to OPEN`.
#[derive(Clone, Copy, Debug)]
pub struct RegistryEvent<'a> {
    label: &'a Label,
    event: &'a Event,
}

impl<'a> RegistryEvent<'a> {
    /// The policy's name.
    pub fn policy(&self) -> &'a str {
        self.label.name()
    }

    /// The policy's key, if it has one.
    pub fn key(&self) -> Option<&'a str> {
        self.label.key()
    }

    /// What happened.
    pub fn event(&self) -> &'a Event {
        self.event
    }
}

impl fmt::Display for RegistryEvent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.event.message(self.label.as_str(), ""))
    }
}

/// Adds a registry's listener to a policy's, unless it is there. `core` is that policy's.
pub(super) fn attach(listener: &Listener, policy: &Policy, core: &mut tripline::Policy) {
    let listeners = &policy.shared.listeners;
    if !listeners.any(|other| other.id == listener.id) {
        listeners.change(core, |all| all.push(listener.clone()));
    }
}

impl Registry {
    /// As [`Policy::on`], for every policy of the registry, including those that are made later.
    ///
    /// ```
    /// use tripline_native::{Preset, Registry, State, Topic, config::Config};
    ///
    /// let registry = Registry::new(Config::from_settings([("storage", Preset::Standard.into())])?);
    /// registry.on(Topic::StateChange, |event| println!("{event}"));
    ///
    /// // It prints "storage[eu]: circuit breaker went from CLOSED to OPEN".
    /// registry.get_keyed("storage", "eu")?.transition_to(State::Open)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on(
        &self,
        topic: Topic,
        listener: impl Fn(RegistryEvent<'_>) + Send + Sync + 'static,
    ) -> ListenerId {
        let hear = Arc::new(move |event: &Event, label: &Label| listener(RegistryEvent { label, event }));
        let listener = Listener { id: ListenerId::next(), topic, is_own: false, hear };
        self.0.listeners.rcu(|all| all.iter().chain([&listener]).cloned().collect::<Vec<_>>());
        for policy in self.live(|_| true) {
            policy.with_locked(|locked, _| attach(&listener, &policy, &mut locked.core));
        }
        listener.id
    }

    /// Removes a listener that [`on`](Self::on) added.
    pub fn off(&self, id: ListenerId) {
        self.0
            .listeners
            .rcu(|all| all.iter().filter(|listener| listener.id != id).cloned().collect::<Vec<_>>());
        for policy in self.live(|_| true) {
            policy.off(id);
        }
    }
}
