//! A request while the router has it: each of the router's tries waits at the gate for an attempt of the call.

use super::response::Response;
use super::{Next, ProxiedRequest, Stage};
use crate::base::failure::{ErrorCode, Failure};
use crate::base::outcome::{Kind, Outcome};
use crate::base::time::Nanos;
use crate::engine::call::{Call, Ending, Step};
use crate::http::Resend;
use crate::proxy::replica::{Input, Replica};
use crate::proxy::router::RetryPlan;
use crate::proxy::store::Store;

/// What the gate does with a try's response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TryVerdict {
    /// It is the last, whatever the route's own retry policy says.
    Final,
    /// The router is to drop it and try again.
    Retry {
        /// The value of [`WAIT_HEADER`](crate::proxy::router::WAIT_HEADER), unless it is 0.
        wait_seconds: u64,
    },
}

#[derive(Clone, Copy, Debug)]
struct Try {
    id: u32,
    arrived_at: Nanos,
    /// The attempt that it was released for. `None` while it is held.
    attempt: Option<u32>,
    has_timed_out: bool,
}

#[derive(Debug, Default)]
pub(super) struct Tries {
    pub plan: Option<RetryPlan>,
    pub has_seen_gate: bool,
    /// There are several only while the router hedges.
    live: Vec<Try>,
    /// An attempt that has started, and that no try carries yet.
    pub unassigned: Option<u32>,
    /// The attempts whose tries ended without a response. Only what the router does next tells why, so they are
    /// judged then.
    dropped: Vec<(u32, Outcome<'static>)>,
}

impl Tries {
    /// The place of a held try that could be released at `time`.
    fn ready_at(&self, time: Nanos) -> Option<usize> {
        let may_release = |it: &Try| self.plan.is_none_or(|plan| plan.may_release(time - it.arrived_at));
        self.live.iter().position(|it| it.attempt.is_none() && may_release(it))
    }

    /// Gives the attempt that has no try yet to a held one, if there are both.
    pub fn release(&mut self, now: Nanos) -> Option<Next> {
        self.unassigned?;
        let index = self.ready_at(now)?;
        self.live[index].attempt = self.unassigned.take();
        Some(Next::Release(self.live[index].id))
    }

    fn remove(&mut self, id: u32) -> Option<Try> {
        let index = self.live.iter().position(|it| it.id == id)?;
        Some(self.live.remove(index))
    }

    fn time_out(&mut self, attempt: u32) {
        self.unassigned.take_if(|number| *number == attempt);
        for it in self.live.iter_mut().filter(|it| it.attempt == Some(attempt)) {
            it.has_timed_out = true;
        }
    }
}

impl ProxiedRequest {
    /// Whether any of its tries has met the gate.
    pub fn has_seen_gate(&self) -> bool {
        self.tries.has_seen_gate
    }

    /// A try has reached the gate, where it is held unless the step is to [release](Next::Release) it.
    pub fn try_arrived(&mut self, replica: &mut Replica, store: &mut impl Store, id: u32) -> Next {
        self.tries.has_seen_gate = true;
        if self.judged.take().is_some() {
            return self.refuse_try(replica, store);
        }
        self.tries.live.push(Try { id, arrived_at: store.now(), attempt: None, has_timed_out: false });
        self.poll(replica, store, 0)
    }

    /// A try has ended without a response: with [`Kind::Transport`] if it had a connection.
    pub fn try_dropped(&mut self, id: u32, kind: Kind, now: Nanos) {
        let Some(Try { attempt: Some(attempt), has_timed_out: false, arrived_at, .. }) =
            self.tries.remove(id)
        else {
            return;
        };
        let was_aborted = self.tries.plan.is_some_and(|plan| plan.was_aborted(now - arrived_at));
        let outcome = if was_aborted && kind == Kind::Transport {
            // The policy's own timer would have come first, had the try not been held for so long.
            Outcome { cut_short: true, ..Outcome::of(Kind::Timeout) }
        } else {
            Outcome::of(kind)
        };
        self.tries.dropped.push((attempt, outcome));
    }

    /// How a try ended that was [dropped](Self::try_dropped), and is judged at the next input.
    pub fn dropped_try(&self) -> Option<Kind> {
        self.tries.dropped.last().map(|(_, outcome)| outcome.kind)
    }

    /// A try has the headers of a response.
    pub fn try_answered(
        &mut self,
        replica: &mut Replica,
        store: &mut impl Store,
        id: u32,
        response: &Response,
    ) -> TryVerdict {
        let (Some(Try { attempt: Some(attempt), .. }), Stage::Routed) = (self.tries.remove(id), self.stage)
        else {
            // An upstream can write to a connection that was sent nothing, as when it closes an idle one.
            return TryVerdict::Retry { wait_seconds: 0 };
        };
        let step = self.report(replica, store, attempt, response, None);
        if !matches!(step, Step::End(_) | Step::Answered(_)) {
            match step {
                // The gate cannot resume another try from here, so the attempt waits for the next poll or try.
                Step::Start(attempt) => self.start(attempt, replica.now()),
                Step::Sleep | Step::Queue => self.is_asleep = true,
                _ => {}
            }
            let wait_seconds = match (step, self.tries.plan, &self.call) {
                (Step::Sleep, Some(plan), Some(call)) => plan.wait_seconds(call.wake_at() - replica.now()),
                _ => 0,
            };
            return TryVerdict::Retry { wait_seconds };
        }
        if let Some(failure) = self.replacement(replica, store, step) {
            // A reply in place of a response would skip the other filters, such as CORS. So the router is made to
            // drop the response, and the reply follows before the next try.
            self.stage = Stage::Failing(failure);
            return TryVerdict::Retry { wait_seconds: 0 };
        }
        self.judged = Some(self.pass(step, response, replica));
        TryVerdict::Final
    }

    pub(super) fn wake_while_routed(&self, call: &Call) -> Nanos {
        let tries = &self.tries;
        let can_release = tries.unassigned.is_some() && tries.ready_at(self.latest.at).is_some();
        match tries.plan {
            _ if !tries.dropped.is_empty() || can_release => Nanos::ZERO,
            Some(plan)
                if !tries.has_seen_gate && plan.is_repeatable && self.latest.expires_at < call.deadline() =>
            {
                call.deadline().min(self.latest.at + plan.time_without_gate())
            }
            // An attempt must not take its permits and start its timeout before a try is there to carry it.
            _ if self.is_asleep && tries.ready_at(call.wake_at()).is_none() => call.deadline(),
            _ => call.wake_at(),
        }
    }

    pub(super) fn poll_while_routed(&mut self, replica: &mut Replica, store: &mut impl Store) -> Next {
        while let Some((attempt, outcome)) = self.tries.dropped.pop() {
            let step = self.input(replica, store, Input::Other, |call, it| {
                call.finish(it.policy, attempt, &outcome, it.now)
            });
            let next = self.follow(step, replica);
            if next != Next::Wait {
                return next;
            }
        }
        if let Some(release) = self.tries.release(self.latest.at) {
            return release;
        }
        let now = store.now();
        if now < self.wake_at() {
            return Next::Wait;
        }
        let is_expired = !self.is_asleep && now >= self.latest.expires_at;
        if is_expired && self.may_have_blocked_upload(replica) {
            return Next::Abort;
        }

        // The router times a try only once the whole request has arrived.
        let can_abort = self.body.length().is_some();
        let is_last = !self.tries.has_seen_gate && !replica.policy.settings().is_shadow();
        let mut timed_out = None;
        let step = self.input(replica, store, Input::Other, |call, it| {
            if is_last {
                call.make_last(1);
            }
            if is_expired && !can_abort {
                call.limit_resend(Resend::Never);
            }
            timed_out = None;
            match call.poll(it.policy, it.now) {
                Step::TimedOut { attempt, slot, .. } => {
                    timed_out = Some(attempt);
                    if let Some(slot) = slot {
                        it.policy.release(slot);
                    }
                    call.poll(it.policy, it.now)
                }
                step => step,
            }
        });
        if let Some(attempt) = timed_out {
            self.tries.time_out(attempt);
        }
        self.follow(step, replica)
    }

    /// The route's own retry policy has dropped a response that was final. The request must not be sent again.
    fn refuse_try(&mut self, replica: &mut Replica, store: &mut impl Store) -> Next {
        self.close(replica, store, 0);
        let failure = Failure::of_error(ErrorCode::Unknown, self.attempts(), None, true);
        self.follow(Step::End(Ending::Failed(failure)), replica)
    }
}
