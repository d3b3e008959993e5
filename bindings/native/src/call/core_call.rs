//! A call in the attempt loop of its own policy's core.

use tripline::Nanos;
use tripline::host::{Call, Ending, Step};

use super::{Input, Sleeper};
use crate::shared::Locked;

pub(super) struct CoreCall {
    pub call: Call,
    pub sleeper: Sleeper,
    /// Whether it is one of [`Locked::active_calls`].
    is_counted: bool,
}

impl CoreCall {
    #[inline]
    pub fn new(call: Call) -> Box<Self> {
        Box::new(Self { call, sleeper: Sleeper::default(), is_counted: true })
    }

    /// A call that holds nothing, so that no drain waits for it.
    pub fn uncounted(call: Call) -> Box<Self> {
        Box::new(Self { call, sleeper: Sleeper::default(), is_counted: false })
    }

    /// Gives the call an input.
    #[inline]
    pub fn drive(
        &mut self,
        locked: &mut Locked,
        now: Nanos,
        input: impl FnOnce(&mut Input<'_, '_>) -> Step,
    ) -> Step {
        let Locked { core, driver, sleepers, .. } = locked;
        self.sleeper.leave(sleepers);
        let step = driver.drive(
            &mut self.call,
            || self.sleeper.share_waiter(),
            |call| match input(&mut Input::Own { call, core, now }) {
                // A retry with no wait saves a round of the lock.
                Step::Sleep if call.wake_at() <= now => call.poll(core, now),
                step => step,
            },
        );
        // A drain wakes only the retries, which it calls off.
        if matches!(step, Step::Sleep | Step::Queue) && self.call.attempts() > 0 {
            self.sleeper.join(sleepers);
        }
        if self.call.is_over() && self.is_counted {
            let has_failed = matches!(step, Step::End(Ending::Failed(failure)) if failure.attempts > 0);
            locked.end_call(!has_failed);
        }
        step
    }
}
