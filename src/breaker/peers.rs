//! What a fleet needs to know of a breaker, and may do to it.

use super::{Breaker, Context, Phase, State};
use crate::Nanos;

/// A vote outlasts the open wait by this much, to give the probes time. After that it is too old to open others.
const VOTE_GRACE: Nanos = Nanos::from_secs(30);

/// What opened a breaker that has not closed since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cell", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Opener {
    /// Its own calls, which count as a vote `until` then.
    Evidence { until: Nanos },
    /// A quorum of its peers.
    Peers,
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
    pub(super) fn trip(&mut self, cx: &mut Context<'_>) {
        self.enter(State::Open, cx.now, cx);
        self.opener =
            self.refuses_until(cx.settings).map(|until| Opener::Evidence { until: until + VOTE_GRACE });
    }

    pub(crate) fn open_with_peers(&mut self, cx: &mut Context<'_>) {
        self.enter(State::Open, cx.now, cx);
        self.opener = Some(Opener::Peers);
    }

    /// Lengthens what is left of an open wait by up to half, so that a fleet does not probe all at once.
    pub(crate) fn stagger_probes(&mut self, cx: &mut Context<'_>) {
        let (Phase::Open { until }, Some(opener)) = (&mut self.phase, &mut self.opener) else { return };
        let delay = Nanos(cx.rng.between(0, (*until - cx.now).0 / 2));
        *until += delay;
        if let Opener::Evidence { until } = opener {
            *until += delay;
        }
    }

    /// Cuts an open wait short, so that it ends at a random time within `span`.
    pub(crate) fn probe_within(&mut self, span: Nanos, cx: &mut Context<'_>) {
        if let Phase::Open { until } = &mut self.phase {
            *until = (*until).min(cx.now + Nanos(cx.rng.between(0, span.0)));
        }
    }
}
