//! The work that a call is running on this thread, and what the calls inside that work have done.
//!
//! An inner call's result cannot tell the outer one: the work may turn a response into an error of its own, or be
//! dropped at its timeout. So every call adds to a tally of its thread's, and a call that runs its work takes the
//! difference in that tally. Calls in another task are not seen.

use std::cell::Cell;

use tripline::Failure;

/// What the calls on one thread have done. The counts wrap around.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    /// The writes that have begun, less those that turned out not to have been executed.
    writes: i32,
    /// The calls that ran out of retries and passed on their last response.
    give_ups: u16,
    /// The status of the latest such response.
    last_status: u16,
}

thread_local! {
    static TALLY: Cell<Tally> = const { Cell::new(Tally { writes: 0, give_ups: 0, last_status: 0 }) };
}

fn count_writes(change: i32) {
    TALLY.set(Tally { writes: TALLY.get().writes.wrapping_add(change), ..TALLY.get() });
}

#[derive(Default)]
pub(crate) struct Working {
    /// The attempt whose work is running right now. If the call is dropped meanwhile, it panicked.
    pub attempt: Option<u32>,
    /// Whether this call is a write, if the host knows that better than the call's options say.
    pub is_write: Option<bool>,
    is_counted_as_write: bool,
    inner_writes: i32,
    /// The status of the response on which an inner call gave up.
    pub inner_give_up: Option<u16>,
}

impl Working {
    /// Tells the calls further out that this one is a write, and has begun.
    pub(super) fn count_as_write(&mut self) {
        if !self.is_counted_as_write {
            self.is_counted_as_write = true;
            count_writes(1);
        }
    }

    /// The work of this attempt is about to run. Give the tally to [`leave`](Self::leave) when it returns.
    #[inline(always)]
    pub(super) fn enter(&mut self, attempt: u32) -> Tally {
        self.attempt = Some(attempt);
        TALLY.get()
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, before: Tally) {
        self.attempt = None;
        let after = TALLY.get();
        if after.writes != before.writes {
            self.inner_writes += after.writes.wrapping_sub(before.writes);
        }
        if after.give_ups != before.give_ups {
            self.inner_give_up = Some(after.last_status);
        }
    }

    /// Whether a call inside the work has made a write that may have been executed.
    #[inline]
    pub(super) fn has_inner_write(&self) -> bool {
        self.inner_writes > 0
    }

    /// Tells the calls further out how this one failed. `status` is that of its last response.
    #[inline]
    pub(super) fn fail(&self, failure: &Failure, status: Option<u16>) {
        if self.is_counted_as_write && !failure.may_have_executed {
            count_writes(-1);
        }
        if let Some(last_status) = status
            && failure.keeps_result
            && failure.ran_out_of_retries()
        {
            TALLY.set(Tally { give_ups: TALLY.get().give_ups.wrapping_add(1), last_status, ..TALLY.get() });
        }
    }
}
