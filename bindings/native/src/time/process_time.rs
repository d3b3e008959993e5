//! The time of tokio's clock, which is the system's unless a test has paused it.
//!
//! Reading the system's clock twice would be a third of a healthy call's cost. The processor's counter is read
//! in less than half the time, but it drifts. So a thread reads the system's clock once a millisecond, and adds
//! what the counter has counted since. Only a current-thread runtime can be paused, so its thread asks tokio.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Duration;

use tripline::Nanos;
use web_time::Instant;

const LONGEST_GAP: Nanos = Nanos::from_millis(1);

/// It lies in the past, because a runtime may have been paused before the first policy was made.
static EPOCH: LazyLock<Instant> =
    LazyLock::new(|| Instant::now().checked_sub(Duration::from_secs(3_600)).unwrap_or_else(Instant::now));

static COUNTER: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "tokio"), allow(dead_code))]
enum Thread {
    Unknown,
    /// It was outside any runtime, and may enter one at any moment.
    Plain,
    /// It runs the tasks of a multi-thread runtime.
    Worker,
    /// It has driven a runtime from `block_on`.
    MayBePaused,
}

#[derive(Clone, Copy)]
struct Reading {
    thread: Thread,
    ticks: u64,
    time: Nanos,
}

thread_local! {
    static LAST: Cell<Reading> = const { Cell::new(Reading { thread: Thread::Unknown, ticks: 0, time: Nanos::ZERO }) };
}

#[inline(always)]
pub(super) fn now() -> Nanos {
    let last = LAST.get();
    if last.thread == Thread::Worker || (last.thread == Thread::Plain && !is_in_runtime()) {
        let counter = &*COUNTER;
        let ticks = counter.raw();
        let gap = Nanos(counter.delta_as_nanos(last.ticks, ticks));
        if ticks >= last.ticks && gap < LONGEST_GAP {
            return last.time + gap;
        }
    }
    read_clock(last.thread)
}

#[inline(never)]
fn read_clock(before: Thread) -> Nanos {
    let thread = if before == Thread::MayBePaused { before } else { kind_of_thread() };
    #[cfg(feature = "tokio")]
    if thread == Thread::MayBePaused {
        LAST.set(Reading { thread, ..LAST.get() });
        return of(tokio::time::Instant::now().into_std());
    }
    // The counter's first use calibrates it, which takes a moment.
    let counter = &*COUNTER;
    let time = of(Instant::now());
    LAST.set(Reading { thread, ticks: counter.raw(), time });
    time
}

pub(super) fn of(instant: Instant) -> Nanos {
    instant.saturating_duration_since(*EPOCH).into()
}

pub(super) fn instant_at(time: Nanos) -> Instant {
    *EPOCH + Duration::from(time)
}

/// Whether the last reading of the time found this thread running a task of a multi-thread runtime.
#[cfg(feature = "tokio")]
#[inline]
pub(super) fn is_worker_thread() -> bool {
    LAST.get().thread == Thread::Worker
}

#[inline]
fn is_in_runtime() -> bool {
    #[cfg(feature = "tokio")]
    return tokio::runtime::Handle::try_current().is_ok();
    #[cfg(not(feature = "tokio"))]
    return false;
}

fn kind_of_thread() -> Thread {
    #[cfg(feature = "tokio")]
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        let is_multi_thread = runtime.runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread;
        return if is_multi_thread && tokio::task::try_id().is_some() {
            Thread::Worker
        } else {
            Thread::MayBePaused
        };
    }
    Thread::Plain
}
