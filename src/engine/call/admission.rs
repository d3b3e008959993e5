//! An attempt's way in: the breaker, a server's pause, the rate limiter, then the bulkhead.

use super::{Attempt, Call, Phase, Running, Step, Upload};
use crate::base::counters::Counter;
use crate::base::event::Event;
use crate::base::failure::Refusal;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::permit::Held;
use crate::engine::policy::Policy;
use crate::http::Resend;
use crate::parts::breaker::{Breaker, Ticket};
use crate::parts::bulkhead::{MAX_LINGER, Slot};
use crate::settings::Settings;

impl Call {
    #[inline]
    pub(super) fn begin_attempt(&mut self, policy: &mut Policy) -> Step {
        if self.is_past_deadline(policy) {
            return self.miss_deadline(policy);
        }
        let ticket = match policy.ask_breaker() {
            Ok(ticket) => ticket,
            Err(refusal) => return self.refuse(policy, refusal),
        };
        if let Err(pause) = policy.ask_pacing() {
            return self.sit_out(policy, ticket, pause);
        }
        // A turn at the deadline itself would leave no time to use it.
        match policy.ask_limiter(self.permits, self.deadline - policy.now - Nanos(1)) {
            Ok(Nanos::ZERO) => self.enter_bulkhead(policy, ticket),
            Ok(wait) => self.sleep(Phase::Throttled(ticket), policy.now + wait),
            Err(refusal) => self.turn_back(policy, ticket, refusal),
        }
    }

    /// Waits for the end of a server's pause. Pauses can follow each other, so `maxRetryAfter` bounds the sum.
    fn sit_out(&mut self, policy: &mut Policy, ticket: Ticket, pause: Refusal) -> Step {
        let until = policy.now + pause.retry_after.unwrap_or_default();
        let patience = policy.settings.retry.as_ref().map_or(Nanos::ZERO, |retry| retry.max_retry_after);
        let held_since = *self.held_since.get_or_insert(policy.now);
        // Whoever has sat out the pause is not turned away during the moments of the slow start after it.
        let is_too_long =
            policy.parts.pacing.holds_until(policy.now).is_some() && until - held_since > patience;
        if until >= self.deadline || is_too_long {
            return self.turn_back(policy, ticket, pause);
        }
        policy.parts.breaker.release(ticket);
        // The longer a crowd has waited the larger it is, and the further apart its members ask again.
        let room = (until - held_since).min(self.deadline - until);
        self.sleep(Phase::Sleeping, until + policy.parts.pacing.spread(Nanos(room.0 / 2), &mut policy.rng))
    }

    pub(super) fn take_turn(&mut self, policy: &mut Policy, ticket: Ticket) -> Step {
        match self.ask_again(policy, ticket) {
            Ok(ticket) => self.enter_bulkhead(policy, ticket),
            Err(end) => end,
        }
    }

    /// Time has passed since `ticket` was given: the breaker may have changed its mind, or a pause begun.
    fn ask_again(&mut self, policy: &mut Policy, ticket: Ticket) -> Result<Ticket, Step> {
        policy.with_breaker(Breaker::catch_up);
        if self.is_past_deadline(policy) {
            policy.parts.breaker.release(ticket);
            return Err(self.miss_deadline(policy));
        }
        let ticket = if ticket == policy.parts.breaker.ticket() {
            ticket
        } else {
            policy.ask_breaker().map_err(|refusal| self.refuse(policy, refusal))?
        };
        match policy.parts.pacing.holds_until(policy.now) {
            Some(until) => Err(self.sit_out(policy, ticket, Refusal::paused_for(until - policy.now))),
            None => Ok(ticket),
        }
    }

    #[inline]
    fn enter_bulkhead(&mut self, policy: &mut Policy, ticket: Ticket) -> Step {
        match policy.ask_bulkhead() {
            Ok(has_slot) => self.launch(policy, ticket, has_slot),
            Err(refusal) => self.enqueue(policy, ticket, refusal),
        }
    }

    fn enqueue(&mut self, policy: &mut Policy, ticket: Ticket, refusal: Refusal) -> Step {
        match policy.settings.bulkhead.as_ref().and_then(|settings| policy.parts.slots.try_enqueue(settings))
        {
            Some(patience) => self.keep_queueing(policy, ticket, policy.now + patience),
            None => self.turn_back(policy, ticket, refusal),
        }
    }

    pub(super) fn keep_queueing(&mut self, policy: &mut Policy, ticket: Ticket, gives_up_at: Nanos) -> Step {
        let (now, last_moment) = (policy.now, gives_up_at.min(self.deadline));
        if now >= last_moment {
            policy.parts.slots.dequeue();
            policy.parts.breaker.release(ticket);
            let is_deadline = self.deadline <= gives_up_at;
            return if is_deadline {
                self.miss_deadline(policy)
            } else {
                self.refuse(policy, Refusal::BULKHEAD_FULL)
            };
        }
        // No timer frees a lingering slot, so a waiter looks for itself. One that starts to linger after
        // this moment cannot expire before the next look.
        policy.free_expired_slots();
        self.wake_at = last_moment.min(policy.lingerers.next_expiry()).min(now + MAX_LINGER);
        self.phase = Phase::Queued { ticket, gives_up_at };
        Step::Queue
    }

    /// Gives a queued call the slot that [`Queue::serve`](crate::Queue::serve) found for it.
    ///
    /// From that moment this, or [`decline`](Self::decline), must be the call's next input.
    pub fn accept(&mut self, policy: &mut Policy, slot: Slot, now: Nanos) -> Step {
        let now = policy.tick(now);
        let Some(ticket) = self.queued_with() else {
            self.decline(policy, slot);
            return self.poll(policy, now);
        };
        match self.ask_again(policy, ticket) {
            Ok(ticket) => self.launch(policy, ticket, true),
            Err(end) => {
                self.decline(policy, slot);
                end
            }
        }
    }

    /// Gives back a slot that reached a call as its caller left. [`cancel`](Self::cancel) the call next.
    pub fn decline(&mut self, policy: &mut Policy, _slot: Slot) {
        policy.parts.slots.give_back(1);
        if let Phase::Queued { ticket, .. } = self.phase {
            self.phase = Phase::Throttled(ticket);
        }
    }

    fn turn_back(&mut self, policy: &mut Policy, ticket: Ticket, refusal: Refusal) -> Step {
        policy.parts.breaker.release(ticket);
        self.refuse(policy, refusal)
    }

    // Left to itself the compiler makes calls of this and `start`, on the path of every attempt.
    #[inline(always)]
    fn launch(&mut self, policy: &mut Policy, ticket: Ticket, has_slot: bool) -> Step {
        let held = Held { ticket, has_slot, started: policy.now };
        Step::Start(self.start(policy.settings.attempt_timeout(), held, policy.hedge_delay()))
    }

    #[inline(always)]
    pub(crate) fn start(&mut self, timeout: Nanos, held: Held, hedge_delay: Option<Nanos>) -> Attempt {
        let expires_at = self.deadline.min(held.started + timeout);
        let hedge_at = match hedge_delay {
            Some(delay) if !self.hedged && self.resend == Resend::AndHedge => held.started + delay,
            _ => Nanos::NEVER,
        };
        self.attempts += 1;
        let running = Some(Running { number: self.attempts, held, expires_at, upload: Upload::default() });
        match &mut self.running {
            [free @ None, _] | [_, free] => *free = running,
        }
        (self.phase, self.wake_at) = (Phase::Running { hedge_at }, expires_at.min(hedge_at));
        self.held_since = None;
        Attempt { number: self.attempts, expires_at }
    }

    /// A hedge is a luxury: it never waits, never probes, and its refusal is nobody's failure.
    pub(super) fn hedge(&mut self, policy: &mut Policy) -> Option<Step> {
        // An open breaker whose wait is over would take the hedge as its first probe.
        let would_probe = matches!(policy.state(policy.now), State::Open | State::HalfOpen);
        if would_probe || self.resend != Resend::AndHedge || !policy.may_hedge() {
            return None;
        }
        let held = policy.admit_at_once(self.permits, Nanos::ZERO).ok()?;
        self.hedged = true;
        let attempt = self.start(policy.settings.attempt_timeout(), held, None);
        policy.count_hedge();
        policy.counters.add(Counter::Hedges, 1);
        policy.events.push(Event::Hedge { attempt: attempt.number });
        // The first attempt may expire before its hedge.
        let _ = self.wait();
        Some(Step::Start(attempt))
    }

    #[inline]
    pub(super) fn is_past_deadline(&self, policy: &Policy) -> bool {
        policy.now >= self.deadline && self.deadline != Nanos::NEVER
    }
}

impl Settings {
    /// [`Nanos::NEVER`] if an attempt has no limit of its own.
    #[inline]
    pub(crate) fn attempt_timeout(&self) -> Nanos {
        self.time_limiter.as_ref().and_then(|limiter| limiter.timeout_duration).unwrap_or(Nanos::NEVER)
    }
}
