//! What the work is told about its attempt.

use std::borrow::Cow;
use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tripline::Nanos;

use super::ActiveCall;
use crate::Policy;
use crate::failover::ListedTarget;

/// Tells a call apart from the others of this process.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallId(u64);

impl CallId {
    /// Each thread counts on from a random number, so that calls share no counter.
    #[inline]
    pub fn next() -> Self {
        thread_local! {
            static LAST: Cell<u64> = Cell::new(RandomState::new().hash_one(()));
        }
        Self(LAST.with(|last| last.replace(last.get().wrapping_add(1))))
    }
}

/// What the work is told about the attempt that it is making.
///
/// ```
/// use tripline_native::{Policy, Preset};
///
/// let policy = Policy::new("payments", Preset::Standard)?;
/// policy.execute_blocking(|attempt| {
///     println!("attempt {} of {}, with {:?} left", attempt.number(), attempt.idempotency_key(), attempt.remaining());
///     std::io::Result::Ok(())
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Attempt<'a> {
    policy: Cow<'a, Policy>,
    /// In a fail-over, where the attempt goes.
    target: Option<Arc<ListedTarget>>,
    call: CallId,
    attempt: tripline::host::Attempt,
    started: Nanos,
    /// What the cost limiter has counted for the attempt so far.
    charged: AtomicU32,
}

impl<'a> Attempt<'a> {
    #[inline(always)]
    pub(super) fn new(call: &ActiveCall<&'a Policy>, id: CallId, attempt: tripline::host::Attempt) -> Self {
        Self {
            policy: Cow::Borrowed(call.policy),
            target: call.target().cloned(),
            call: id,
            attempt,
            started: call.now,
            charged: call.options.cost.into(),
        }
    }

    /// Its number, from 1.
    pub fn number(&self) -> u32 {
        self.attempt.number
    }

    /// In a [`Failover`](crate::Failover), the name of the target that the attempt goes to.
    pub fn target_name(&self) -> Option<&str> {
        Some(&self.target.as_ref()?.named.name)
    }

    pub(crate) fn target<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        Arc::clone(&self.target.as_ref()?.named.value).downcast().ok()
    }

    /// The time left until its timeout or the call's deadline; `None` if it has neither.
    pub fn remaining(&self) -> Option<Duration> {
        let expires_at = self.attempt.expires_at;
        (expires_at != Nanos::NEVER).then(|| self.policy.shared.clock.until(expires_at))
    }

    /// The moment at which no time [remains](Self::remaining).
    pub fn deadline(&self) -> Option<Instant> {
        let expires_at = self.attempt.expires_at;
        (expires_at != Nanos::NEVER).then(|| self.policy.shared.clock.instant_at(expires_at))
    }

    /// A random UUID that is the same in every attempt of the call. Send it as the `Idempotency-Key` header to an
    /// upstream that honours one, and a write that is sent again takes effect once.
    pub fn idempotency_key(&self) -> String {
        static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let halves = [0, 1].map(|half: u8| SECRET.hash_one((self.call.0, half)).to_ne_bytes());
        let bytes = std::array::from_fn(|index| halves[index / 8][index % 8]);
        uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
    }

    /// Corrects the attempt's [cost](crate::Call::cost) to what it really was, up or down. It may be called more
    /// than once, and after the call has ended.
    pub fn settle(&self, actual: u32) {
        let policy = self.target.as_ref().map_or(&*self.policy, |target| &target.policy);
        policy.with_locked(|locked, now| {
            locked.core.settle_cost(self.charged.swap(actual, Relaxed), actual, self.started, now);
        });
    }

    /// The same attempt with no borrow, to move into a task or into a stream that outlives the call.
    pub fn into_owned(self) -> Attempt<'static> {
        let Self { policy, target, call, attempt, started, charged } = self;
        Attempt { policy: Cow::Owned(policy.into_owned()), target, call, attempt, started, charged }
    }
}

impl Clone for Attempt<'_> {
    fn clone(&self) -> Self {
        Self {
            policy: self.policy.clone(),
            target: self.target.clone(),
            charged: self.charged.load(Relaxed).into(),
            ..*self
        }
    }
}
