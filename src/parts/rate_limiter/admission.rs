//! Which attempts start at once, which wait for their permits, and which are refused.

use super::high_priority::HighPriorityDemand;
use super::waiting::{Waiter, rank_of};
use super::window::Window;
use super::{Amounts, Limiters, can_span_periods};
use crate::base::failure::{ErrorCode, Refusal};
use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::parts::part::{AdmissionRequest, Context, Objection, Patience};
use crate::settings::{LimitKind, RateLimiter};

/// How often a waiter that no driver wakes looks for a permit that another caller has left unused.
const LOOK_INTERVAL: Nanos = Nanos::from_millis(250);

/// Where an attempt stands with the limiters.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Claim {
    #[default]
    None,
    Waiting(Waiter),
    /// The attempt takes the amounts as it starts. `starts_at` is later than now only for a reservation.
    Admitted {
        amounts: Amounts,
        starts_at: Nanos,
        has_waited: bool,
    },
    /// The attempt was admitted, but queues for a bulkhead slot, and must ask again with the slot.
    Queued {
        amounts: Amounts,
        counted_until: Nanos,
    },
    /// The attempt has started after a wait, which may have left it too little time.
    StartedLate,
}

/// When a call that has just arrived can expect to start, and how long it may wait for that.
struct Prospect {
    turn: Nanos,
    gives_up_at: Nanos,
}

fn refusal(retry_after: Option<Nanos>) -> Refusal {
    Refusal { code: ErrorCode::RateLimited, retry_after }
}

/// When a waiter next looks at the limiters by itself, before its turn has come.
fn next_look(waiter: &Waiter, request: &AdmissionRequest, now: Nanos) -> Nanos {
    if request.has_driver { waiter.due_at } else { waiter.due_at.min(now + LOOK_INTERVAL) }
}

/// Whether `amount` would be refused even if no permit were in use.
fn is_too_large(kind: LimitKind, settings: &RateLimiter, amount: u32, patience: Nanos) -> bool {
    let further_periods = u64::from(amount).saturating_sub(1) / settings.limit();
    further_periods > 0
        && (!can_span_periods(kind, settings)
            || settings.limit_refresh_period.times(further_periods - 1) >= patience)
}

impl Limiters {
    /// How a call with no options would be refused now, if it would.
    pub fn next_refusal(&self, cx: &Context<'_>) -> Option<Refusal> {
        self.prospect(&AdmissionRequest::ordinary(cx), rank_of(Priority::Normal), cx).err()
    }

    /// The longest that `request` waits for one limiter.
    fn patience(&self, settings: &RateLimiter, request: &AdmissionRequest, cx: &Context<'_>) -> Nanos {
        match request.patience {
            Patience::None => Nanos::ZERO,
            // A reservation goes behind all others, so one of low priority would hold up every higher call.
            Patience::Reserve if request.priority == Priority::Low => Nanos::ZERO,
            Patience::Reserve => settings.timeout_duration,
            Patience::Any => settings.timeout_duration.min(self.last_start(request, cx) - cx.now),
        }
    }

    /// The last moment at which a waiter can start and still expect its answer before its deadline.
    fn last_start(&self, request: &AdmissionRequest, cx: &Context<'_>) -> Nanos {
        let late_starts = self.waiting.as_ref().map(|waiting| waiting.late_starts).unwrap_or_default();
        late_starts.last_start(request, cx).min(request.deadline - Nanos(1))
    }

    /// What a new call can expect behind the waiters of `rank`, or its refusal if it cannot wait that long.
    #[inline]
    fn prospect(&self, request: &AdmissionRequest, rank: u8, cx: &Context<'_>) -> Result<Prospect, Refusal> {
        let now = cx.now;
        let mut prospect = Prospect { turn: now, gives_up_at: now };
        let mut too_late_by = Nanos::ZERO;
        for (kind, settings) in cx.settings.limiters() {
            let amount = request.amounts()[kind];
            // A reservation is firm, so the waiters make way for it.
            let ahead = match &self.waiting {
                Some(waiting) if request.patience != Patience::Reserve => waiting.ahead_of(kind, rank),
                _ => 0,
            };
            let mut turn = self.turn(kind, settings, amount, ahead, request.priority, now);
            if turn == now && amount <= settings.limit_for_period {
                continue;
            }
            let patience = self.patience(settings, request, cx);
            if is_too_large(kind, settings, amount, patience) {
                return Err(refusal(None));
            }
            // A share that is too small now may have grown by the time that the call gives up.
            let share = self.windows[kind].share();
            if request.patience == Patience::Any
                && patience > Nanos::ZERO
                && share.is_some_and(|share| share.can_obtain(settings, ahead + u64::from(amount), now))
            {
                turn = turn.min(now + patience);
            }
            if turn == Nanos::NEVER {
                return Err(refusal(None));
            }
            too_late_by = too_late_by.max(turn - now - patience);
            // Each sliding period begins a little after its estimate, as the calls before it start late.
            let drift = if settings.is_sliding() { Nanos((turn - now).0 / 10) } else { Nanos::ZERO };
            prospect.turn = prospect.turn.max(turn);
            prospect.gives_up_at = prospect.gives_up_at.max(now + patience).max(turn + drift);
        }
        if too_late_by > Nanos::ZERO { Err(refusal(Some(too_late_by))) } else { Ok(prospect) }
    }

    /// Admits a call that has not waited yet, refuses it, or adds it to the waiters.
    #[inline]
    pub(super) fn arrive(
        &mut self,
        claim: &mut Claim,
        request: &AdmissionRequest,
        rank: u8,
        cx: &Context<'_>,
    ) -> Result<(), Objection> {
        let amounts = request.amounts();
        let Prospect { turn, gives_up_at } = match self.prospect(request, rank, cx) {
            Ok(prospect) => prospect,
            Err(refusal) => {
                self.note_refusal(request, cx);
                return Err(Objection::Refuse(refusal));
            }
        };
        if turn == cx.now || request.patience == Patience::Reserve {
            *claim = Claim::Admitted { amounts, starts_at: turn, has_waited: false };
            return Ok(());
        }
        let spans_periods =
            cx.settings.rate_limiter.as_ref().is_some_and(|rate| request.permits > rate.limit_for_period);
        let waiter = Waiter {
            amounts,
            priority: request.priority,
            rank,
            is_behind: false,
            gives_up_at: gives_up_at.min(self.last_start(request, cx)),
            due_at: turn,
            spans_periods,
        };
        self.waiting.get_or_insert_default().join(&waiter);
        *claim = Claim::Waiting(waiter);
        Err(Objection::WaitUntil(next_look(&waiter, request, cx.now)))
    }

    /// Admits a waiter whose turn has come, refuses one whose turn will not come in time, or lets it wait on.
    pub(super) fn look_again(
        &mut self,
        claim: &mut Claim,
        waiter: Waiter,
        request: &AdmissionRequest,
        cx: &Context<'_>,
    ) -> Result<(), Objection> {
        let now = cx.now;
        if now > self.last_start(request, cx) {
            return Err(Objection::Refuse(refusal(None)));
        }
        if waiter.is_behind && now < waiter.gives_up_at {
            return Err(Objection::WaitUntil(waiter.gives_up_at));
        }
        let turn = self.turn_of(&waiter, cx.settings, now);
        // Without a driver the waiters have no order, so one goes early only in the place of a caller who left.
        if !request.has_driver && now < waiter.due_at {
            let moves_up =
                turn == now && self.waiting.as_mut().is_some_and(|waiting| waiting.fill_gap(&waiter));
            if !moves_up {
                return Err(Objection::WaitUntil(next_look(&waiter, request, now)));
            }
        }
        if turn == now {
            if let Some(waiting) = &mut self.waiting {
                waiting.leave(&waiter);
            }
            let mut amounts = waiter.amounts;
            for (kind, settings) in cx.settings.limiters() {
                amounts[kind] = amounts[kind].min(settings.limit_for_period);
            }
            *claim = Claim::Admitted { amounts, starts_at: now, has_waited: true };
            return Ok(());
        }
        // A cost that is settled, or a share that grows, can still bring the turn forward.
        let can_come_sooner =
            cx.settings.shares_a_limit() || (cx.settings.cost_limiter.is_some() && turn != Nanos::NEVER);
        if now >= waiter.gives_up_at || (turn > waiter.gives_up_at && !can_come_sooner) {
            return Err(Objection::Refuse(refusal((turn != Nanos::NEVER).then(|| turn - now))));
        }
        let next_change = self.waiting.as_ref().map_or(Nanos::NEVER, |waiting| waiting.next_change());
        Err(Objection::WaitUntil(turn.min(waiter.gives_up_at).min(next_change)))
    }

    #[inline]
    pub(super) fn note_request(&mut self, request: &AdmissionRequest, cx: &Context<'_>) {
        for (kind, settings) in cx.settings.limiters() {
            if let Some(share) = self.windows[kind].share_mut() {
                share.note_request(settings, request.amounts()[kind].into(), cx.now);
            }
        }
        self.has_low_calls |= request.priority == Priority::Low;
        if let Some(demand) = &mut self.high_priority
            && request.priority == Priority::High
        {
            demand.note_call(request.amounts(), cx.now);
        }
    }

    fn note_refusal(&mut self, request: &AdmissionRequest, cx: &Context<'_>) {
        for share in self.windows.iter_mut().filter_map(Window::share_mut) {
            share.demand.note_refusal();
        }
        if let Some(demand) = &mut self.high_priority {
            demand.note_refusal(cx.now);
        } else if request.priority == Priority::High {
            let longest = cx.settings.limiters().map(|(_, settings)| settings.limit_refresh_period).max();
            self.high_priority = longest.map(|period| Box::new(HighPriorityDemand::new(period, cx.now)));
        }
    }
}

impl AdmissionRequest {
    #[inline]
    fn amounts(&self) -> Amounts {
        [self.permits, self.cost]
    }

    /// The request of a call that begins now, with no options.
    fn ordinary(cx: &Context<'_>) -> Self {
        Self {
            waited: Nanos::ZERO,
            permits: 1,
            cost: 1,
            priority: Priority::Normal,
            patience: Patience::Any,
            started: cx.now,
            deadline: cx.now + cx.settings.total_duration(),
            is_repeat: false,
            is_queued: false,
            has_driver: false,
        }
    }
}
