//! Where a policy's events go: to `tracing`, and to listeners.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use smallvec::SmallVec;
use tripline::{Event, Level, Topic};

use crate::Policy;

type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

/// Names a listener, for [`Policy::off`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenerId(u64);

#[derive(Default)]
pub(crate) struct Listeners {
    added: u64,
    entries: Vec<(ListenerId, Topic, Listener)>,
}

/// Events on their way out, with those who listened when they happened.
#[derive(Default)]
pub(crate) struct News(SmallVec<[(Event, Vec<Listener>); 1]>);

impl Listeners {
    pub fn subscribe(&self, core: &mut tripline::Policy) {
        core.subscribe(self.entries.iter().map(|(_, topic, _)| *topic).chain(Topic::LOGGED.iter().copied()));
    }

    pub fn collect(&self, core: &mut tripline::Policy) -> News {
        let mut news = News::default();
        while let Some(event) = core.poll_event() {
            let wanted = self.entries.iter().filter(|(_, topic, _)| *topic == event.topic());
            news.0.push((event, wanted.map(|(.., listener)| Arc::clone(listener)).collect()));
        }
        news
    }
}

impl News {
    /// Runs the user's code, so the policy's lock must not be held.
    pub fn publish(self, policy: &str, cause: &dyn Display) {
        for (event, listeners) in self.0 {
            // Neither may undo a decision that is already made. The panic hook has reported a panic.
            let _ = catch_unwind(AssertUnwindSafe(|| log(&event, policy, cause)));
            for listener in listeners {
                let _ = catch_unwind(AssertUnwindSafe(|| listener(&event)));
            }
        }
    }
}

fn log(event: &Event, policy: &str, cause: &dyn Display) {
    let topic = event.topic();
    if !Topic::LOGGED.contains(&topic) {
        return;
    }
    // The cause is written out only for a line that somebody reads.
    let Some(bare) = event.log_line(policy, "") else { return };
    let text = || event.log_line(policy, &cause.to_string()).map_or(bare.text, |line| line.text);
    let event = topic.as_str();
    match bare.level {
        Level::Info => tracing::info!(target: "tripline", policy, event, "{}", text()),
        Level::Warn => tracing::warn!(target: "tripline", policy, event, "{}", text()),
        Level::Error => tracing::error!(target: "tripline", policy, event, "{}", text()),
    }
}

impl Policy {
    /// Calls `listener` with every event of this topic, on the thread that caused it and outside any lock.
    ///
    /// A listener may use the policy, and a panic in it does not reach the call. One for
    /// [`Topic::Success`] makes every call take the policy's lock.
    pub fn on(&self, topic: Topic, listener: impl Fn(&Event) + Send + Sync + 'static) -> ListenerId {
        self.with_locked(|locked, _| {
            locked.listeners.added += 1;
            let id = ListenerId(locked.listeners.added);
            locked.listeners.entries.push((id, topic, Arc::new(listener)));
            locked.listeners.subscribe(&mut locked.core);
            id
        })
    }

    /// A future may borrow from its caller, so it cannot be left to run on.
    #[cfg(feature = "tokio")]
    #[cold]
    pub(crate) fn warn_of_dropped_future(&self) {
        let advice = "a future that timed out is dropped despite cancelRunningFuture: false; spawn work that must go on";
        tracing::warn!(target: "tripline", policy = self.name(), "{}: {advice}", tripline::OneLine(self.name()));
    }

    /// Removes a listener.
    pub fn off(&self, id: ListenerId) {
        // It is dropped once the lock is free, because what it owns may use the policy.
        let _removed = self.with_locked(|locked, _| {
            let index = locked.listeners.entries.iter().position(|(other, ..)| *other == id)?;
            let removed = locked.listeners.entries.remove(index);
            locked.listeners.subscribe(&mut locked.core);
            Some(removed)
        });
    }
}
