//! Where a policy's events go: to `tracing`, and to listeners.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use tripline::{Event, Level, Topic};

use crate::Policy;

/// Names a listener, for [`Policy::off`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenerId(u64);

#[derive(Clone)]
struct Listener {
    id: ListenerId,
    topic: Topic,
    hear: Arc<dyn Fn(&Event) + Send + Sync>,
}

/// They are read without a lock, and replaced under the policy's.
#[derive(Default)]
pub(crate) struct Listeners {
    /// A bit for each topic that has one.
    topics: AtomicU16,
    all: ArcSwapOption<Vec<Listener>>,
}

impl Listeners {
    #[inline]
    pub fn want(&self, topic: Topic) -> bool {
        self.topics.load(Relaxed) & 1 << topic as u16 != 0
    }

    pub fn subscribe(&self, core: &mut tripline::Policy) {
        core.subscribe(
            Topic::ALL.iter().copied().filter(|topic| self.want(*topic) || Topic::LOGGED.contains(topic)),
        );
    }

    /// Runs the user's code, so the policy's lock must not be held.
    #[inline]
    pub fn tell(&self, event: Event) {
        if self.want(event.topic()) {
            self.tell_each(event);
        }
    }

    fn tell_each(&self, event: Event) {
        let Some(listeners) = &*self.all.load() else { return };
        for listener in listeners.iter().filter(|listener| listener.topic == event.topic()) {
            // It may not undo a decision that is already made. The panic hook has reported a panic.
            let _ = catch_unwind(AssertUnwindSafe(|| (listener.hear)(&event)));
        }
    }
}

/// Runs the user's subscriber, so the policy's lock must not be held.
pub(crate) fn log(event: &Event, policy: &str, cause: &dyn Display) {
    // It is written out only for a line that somebody reads.
    let text = || event.log_line(policy, &cause.to_string()).map(|line| line.text).unwrap_or_default();
    let topic = event.topic().as_str();
    let _ = catch_unwind(AssertUnwindSafe(|| match event.level() {
        Some(Level::Info) => tracing::info!(target: "tripline", policy, event = topic, "{}", text()),
        Some(Level::Warn) => tracing::warn!(target: "tripline", policy, event = topic, "{}", text()),
        Some(Level::Error) => tracing::error!(target: "tripline", policy, event = topic, "{}", text()),
        None => {}
    }));
}

impl Policy {
    /// Calls `listener` with every event of this topic, on the thread that caused it and outside any lock.
    ///
    /// A listener may use the policy, and a panic in it does not reach the call. One that owns a clone of the
    /// policy keeps that alive until it is [removed](Self::off).
    pub fn on(&self, topic: Topic, listener: impl Fn(&Event) + Send + Sync + 'static) -> ListenerId {
        // Unique in the process, so that another policy's id removes nothing.
        static ADDED: AtomicU64 = AtomicU64::new(0);
        let id = ListenerId(ADDED.fetch_add(1, Relaxed));
        self.change_listeners(|listeners| listeners.push(Listener { id, topic, hear: Arc::new(listener) }));
        id
    }

    /// Removes a listener.
    pub fn off(&self, id: ListenerId) {
        self.change_listeners(|listeners| listeners.retain(|listener| listener.id != id));
    }

    fn change_listeners(&self, change: impl FnOnce(&mut Vec<Listener>)) {
        let listeners = &self.shared.listeners;
        // They are dropped once the lock is free, because what they own may use the policy.
        let _former = self.with_locked(|locked, _| {
            let mut all = listeners.all.load().as_deref().cloned().unwrap_or_default();
            change(&mut all);
            listeners.topics.store(all.iter().fold(0, |topics, one| topics | 1 << one.topic as u16), Relaxed);
            listeners.subscribe(&mut locked.core);
            listeners.all.swap(Some(Arc::new(all)))
        });
    }
}
