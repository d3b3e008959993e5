//! The tables of policies, calls and permits.

use std::cell::UnsafeCell;

use slab::Slab;
use tripline::host::{Call, CallOptions, Failover, FailoverCall, FastAttempt, FastTargetAttempt};
use tripline::{Event, Policy, ValidSettings};

use crate::entry::PolicyEntry;
use crate::outcome::{Report, ReportedError};
use crate::permit::Grant;
use crate::step::StepDetails;

/// How far a call has come.
#[expect(clippy::large_enum_variant, reason = "a box would cost each call off the fast path an allocation")]
pub(crate) enum Progress {
    /// Its first attempt began on the fast path, and may end there.
    Fast(FastAttempt),
    Full(Call),
    FastAtTarget(FastTargetAttempt),
    Failover(Box<FailoverCall>),
    Over,
}

impl Progress {
    /// Replaces a state that owns no memory. An assignment would call the destructor on every healthy call.
    #[inline(always)]
    pub fn set_plain(&mut self, next: Self) {
        debug_assert!(!matches!(self, Self::Failover(_)));
        std::mem::forget(std::mem::replace(self, next));
    }
}

pub(crate) struct CallEntry {
    pub progress: Progress,
    /// Those of a call on the fast path. Most calls have none, and copying them costs wasm several nanoseconds.
    pub options: Option<CallOptions>,
    pub policy: u32,
}

pub(crate) struct Engine {
    /// Boxed, because wasm memory never shrinks and a table grows by doubling.
    pub policies: Slab<Box<PolicyEntry>>,
    /// Entries are reused where they lie: to copy one in or out costs wasm more than to decide a call.
    pub calls: Vec<CallEntry>,
    /// The ids of the entries whose calls are over.
    pub idle_calls: Vec<u32>,
    /// Each belongs to the policy entry that holds its settings.
    pub failovers: Slab<Failover>,
    /// The call through a fail-over that ended last. The host reads its causes.
    pub ended_failover: Option<Box<FailoverCall>>,
    /// The permits that were granted and are not yet recorded.
    pub permits: Slab<Grant>,
    /// What goes with the last step. The host reads it before it runs any user code.
    pub details: StepDetails,
    /// The event that the host is reading.
    pub event: Option<Event>,
    /// The outcome that the host is reporting.
    pub report: Option<Report>,
    /// The error that the next report is of, and its causes.
    pub errors: Vec<ReportedError>,
    /// Policies are mostly made in runs with equal settings, which can then share one copy.
    pub last_settings: Option<ValidSettings>,
}

thread_local! {
    /// Not a `RefCell`: when JavaScript's stack runs out, wasm is left without unwinding, and a borrow that was
    /// never given back would make every policy of the process panic from then on.
    static ENGINE: UnsafeCell<Engine> = const {
        UnsafeCell::new(Engine {
            policies: Slab::new(),
            calls: Vec::new(),
            idle_calls: Vec::new(),
            failovers: Slab::new(),
            ended_failover: None,
            permits: Slab::new(),
            details: StepDetails::NONE,
            event: None,
            report: None,
            errors: Vec::new(),
            last_settings: None,
        })
    };
}

/// `act` must not call into JavaScript, or come back here.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn with_engine<T>(act: impl FnOnce(&mut Engine) -> T) -> T {
    // SAFETY: the cell is this thread's own and is reached only here, and no `act` comes back here.
    ENGINE.with(|engine| act(unsafe { &mut *engine.get() }))
}

/// Runs `act` on a policy's entry. It must not call into JavaScript.
#[inline]
pub(crate) fn with_entry<T>(id: u32, act: impl FnOnce(&mut PolicyEntry) -> T) -> Option<T> {
    with_engine(|engine| engine.policies.get_mut(id as usize).map(|entry| act(entry)))
}

/// Runs `act` on a policy, with all its counters up to date.
#[inline]
pub(crate) fn with_policy<T>(id: u32, act: impl FnOnce(&mut Policy) -> T) -> Option<T> {
    with_entry(id, |entry| act(entry.policy()))
}

/// As [`with_policy`], but cheaper, for an `act` that reads no counters.
pub(crate) fn with_decider<T>(id: u32, act: impl FnOnce(&mut Policy) -> T) -> Option<T> {
    with_entry(id, |entry| act(entry.deciding().0))
}

/// Gives the id under which JavaScript's `Handle` owns the policy.
pub(crate) fn insert(policy: Policy) -> u32 {
    with_engine(|engine| engine.policies.insert(Box::new(PolicyEntry::new(policy))) as u32)
}
