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

#[derive(Clone)]
pub(super) struct RegistryListener {
    id: ListenerId,
    topic: Topic,
    hear: Arc<dyn Fn(RegistryEvent<'_>) + Send + Sync>,
}

impl RegistryListener {
    /// Adds it to a policy's own listeners, unless it is there. `core` is that policy's.
    pub fn attach(&self, policy: &Policy, core: &mut tripline::Policy) {
        let Self { id, topic, hear } = self.clone();
        let label = policy.shared.label.clone();
        policy.shared.listeners.change(core, |listeners| {
            if listeners.iter().all(|listener| listener.id != id) {
                let hear = Arc::new(move |event: &Event| hear(RegistryEvent { label: &label, event }));
                listeners.push(Listener { id, topic, hear });
            }
        });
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
        let listener = RegistryListener { id: ListenerId::next(), topic, hear: Arc::new(listener) };
        self.0.listeners.write().push(listener.clone());
        for policy in self.live(|_| true) {
            policy.with_locked(|locked, _| listener.attach(&policy, &mut locked.core));
        }
        listener.id
    }

    /// Removes a listener that [`on`](Self::on) added.
    pub fn off(&self, id: ListenerId) {
        // It is dropped after the lock is released, because its destructor may use the registry.
        let _removed: Vec<_> =
            self.0.listeners.write().extract_if(.., |listener| listener.id == id).collect();
        for policy in self.live(|_| true) {
            policy.off(id);
        }
    }
}
