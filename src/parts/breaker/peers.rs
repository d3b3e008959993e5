//! What a fleet needs to know of a breaker, and may do to it.

use super::{Breaker, BreakerContext, Phase, State};
use crate::base::intervention::Intervention;
use crate::base::time::Nanos;

/// A vote outlasts the open wait by this much, to give the probes time. After that it is too old to open others.
const VOTE_GRACE: Nanos = Nanos::from_secs(30);

/// What opened a breaker that has not closed since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Opener {
    /// Its own calls, which count as a vote `until` then.
    Evidence { until: Nanos },
    /// A quorum of its peers.
    Peers,
}

impl Opener {
    pub(super) fn evidence_at(time: Nanos) -> Self {
        Self::Evidence { until: time + VOTE_GRACE }
    }
}

impl Breaker {
    pub(crate) fn opener(&self) -> Option<Opener> {
        self.opener
    }

    /// The state that the breaker was last moved to by hand, once.
    pub(crate) fn take_manual_move(&mut self) -> Option<State> {
        self.manual_move.take()
    }

    /// Opens on the evidence of its own calls.
    pub(super) fn trip(&mut self, cx: &mut BreakerContext<'_>) {
        if cx.is_self_tuning {
            self.begin_outage(Intervention::FailuresInARow(self.window.total.failed), Nanos::NEVER, cx);
        } else {
            self.enter(State::Open, cx.now, cx);
        }
        self.opener = Some(Opener::evidence_at(self.refuses_until(cx.settings).unwrap_or(cx.now)));
    }

    pub(crate) fn open_with_peers(&mut self, cx: &mut BreakerContext<'_>) {
        self.enter(State::Open, cx.now, cx);
        self.opener = Some(Opener::Peers);
    }

    /// Lengthens what is left of an open wait by up to half, so that a fleet does not probe all at once.
    pub(crate) fn stagger_probes(&mut self, chance: f64, now: Nanos) {
        let (Phase::Open { until }, Some(opener)) = (&mut self.phase, &mut self.opener) else { return };
        let delay = part_of(*until - now, chance / 2.0);
        *until += delay;
        if let Opener::Evidence { until } = opener {
            *until += delay;
        }
    }

    /// Cuts an open wait short, so that it ends within `span`, at a point that the random fraction `chance` picks.
    pub(crate) fn probe_within(&mut self, span: Nanos, chance: f64, now: Nanos) {
        if let Phase::Open { until } = &mut self.phase {
            *until = (*until).min(now + part_of(span, chance));
        }
    }
}

fn part_of(span: Nanos, fraction: f64) -> Nanos {
    Nanos((span.0 as f64 * fraction) as u64)
}
