//! Where a policy's events go: to `tracing`, and to listeners.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use tripline::{ErrorCode, Event, Level, Nanos, State, Topic};

use crate::Policy;
use crate::label::Label;

/// Names a listener, for [`Policy::off`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenerId(u64);

impl ListenerId {
    /// It is unique in the process, so that another policy's id removes nothing.
    pub(crate) fn next() -> Self {
        static ADDED: AtomicU64 = AtomicU64::new(0);
        Self(ADDED.fetch_add(1, Relaxed))
    }
}

#[derive(Clone)]
pub(crate) struct Listener {
    pub id: ListenerId,
    pub topic: Topic,
    /// Whether it was added to this policy, and not to its registry.
    pub is_own: bool,
    pub hear: Arc<Hear>,
}

type Hear = dyn Fn(&Event, &Label) + Send + Sync;

/// A policy's listeners. Calls read them without a lock; they are replaced under the policy's lock.
#[derive(Default)]
pub(crate) struct Listeners {
    /// A bit for each topic that has a listener.
    topics: AtomicU16,
    all: ArcSwapOption<Vec<Listener>>,
}

impl Listeners {
    #[inline]
    pub fn want(&self, topic: Topic) -> bool {
        self.topics.load(Relaxed) & 1 << topic as u16 != 0
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.topics.load(Relaxed) == 0
    }

    pub fn any(&self, is_wanted: impl Fn(&Listener) -> bool) -> bool {
        !self.is_empty() && self.all.load().as_ref().is_some_and(|all| all.iter().any(is_wanted))
    }

    pub fn subscribe(&self, core: &mut tripline::Policy) {
        core.subscribe(
            Topic::ALL.iter().copied().filter(|topic| self.want(*topic) || Topic::LOGGED.contains(topic)),
        );
    }

    /// Gives the former listeners. Drop them after the lock is released: their destructors may use the policy.
    pub fn change(
        &self,
        core: &mut tripline::Policy,
        change: impl FnOnce(&mut Vec<Listener>),
    ) -> Option<Arc<Vec<Listener>>> {
        let mut all = self.all.load().as_deref().cloned().unwrap_or_default();
        change(&mut all);
        self.topics.store(all.iter().fold(0, |topics, one| topics | 1 << one.topic as u16), Relaxed);
        self.subscribe(core);
        self.all.swap(Some(Arc::new(all)))
    }

    pub fn tell(&self, event: Event, label: &Label) {
        if !self.want(event.topic()) {
            return;
        }
        let Some(listeners) = &*self.all.load() else { return };
        for listener in listeners.iter().filter(|listener| listener.topic == event.topic()) {
            // A listener's panic must not undo a decision that is made. The panic hook has reported it.
            let _ = catch_unwind(AssertUnwindSafe(|| (listener.hear)(&event, label)));
        }
    }
}

/// Writes an event to `tracing`. That runs the user's subscriber, so the policy's lock must not be held.
pub(crate) fn log(event: &Event, label: &Label, cause: &dyn Display) {
    macro_rules! log_at {
        ($level:ident) => {{
            // The fields are evaluated only if a subscriber wants the line.
            let fields = || Fields::of(event);
            tracing::$level!(
                target: "tripline",
                policy = label.name(),
                key = label.key(),
                event = event.topic().as_str(),
                attempt = fields().attempt,
                delay_ms = fields().delay.map(Nanos::as_millis),
                elapsed_ms = fields().elapsed.map(Nanos::as_millis),
                from = fields().transition.map(|(from, _)| from.as_str()),
                to = fields().transition.map(|(_, to)| to.as_str()),
                code = fields().code.map(ErrorCode::as_str),
                "{}",
                event.message(label.as_str(), &cause.to_string()),
            )
        }};
    }
    let _ = catch_unwind(AssertUnwindSafe(|| match event.level() {
        Some(Level::Info) => log_at!(info),
        Some(Level::Warn) => log_at!(warn),
        Some(Level::Error) => log_at!(error),
        None => {}
    }));
}

/// The fields of a log line that only some events have.
#[derive(Default)]
struct Fields {
    attempt: Option<u32>,
    delay: Option<Nanos>,
    elapsed: Option<Nanos>,
    transition: Option<(State, State)>,
    code: Option<ErrorCode>,
}

impl Fields {
    fn of(event: &Event) -> Self {
        let none = Self::default();
        match *event {
            Event::StateChange { from, to } => Self { transition: Some((from, to)), ..none },
            Event::Retry { attempt, delay } => Self { attempt: Some(attempt), delay: Some(delay), ..none },
            Event::Timeout { attempt, after } => {
                Self { attempt: Some(attempt), elapsed: Some(after), ..none }
            }
            Event::Failure { failure, duration } => Self {
                attempt: Some(failure.attempts),
                elapsed: Some(duration),
                code: Some(failure.code),
                ..none
            },
            _ => none,
        }
    }
}

impl Policy {
    /// Calls `listener` with every event of this topic, on the thread that caused it and outside any lock.
    ///
    /// A listener may use the policy, and a panic in it does not reach the call. One that owns a clone of the
    /// policy keeps that alive until it is [removed](Self::off).
    ///
    /// ```
    /// use tripline_native::{Policy, Preset, Topic};
    ///
    /// let policy = Policy::new("search", Preset::Standard)?;
    /// let id = policy.on(Topic::StateChange, |event| println!("{event:?}"));
    /// policy.off(id);
    /// # Ok::<(), tripline_native::SettingsError>(())
    /// ```
    pub fn on(&self, topic: Topic, listener: impl Fn(&Event) + Send + Sync + 'static) -> ListenerId {
        let id = ListenerId::next();
        let hear = Arc::new(move |event: &Event, _: &Label| listener(event));
        self.change_listeners(|listeners| listeners.push(Listener { id, topic, is_own: true, hear }));
        id
    }

    /// Removes a listener.
    pub fn off(&self, id: ListenerId) {
        self.change_listeners(|listeners| listeners.retain(|listener| listener.id != id));
    }

    fn change_listeners(&self, change: impl FnOnce(&mut Vec<Listener>)) {
        let _former = self.with_locked(|locked, _| self.shared.listeners.change(&mut locked.core, change));
    }
}
