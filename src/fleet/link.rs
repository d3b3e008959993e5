//! Links one policy to the fleet: applies the policy's line of the summary, and writes its line of the report.

use super::Options;
use super::manual::Manual;
use super::quorum::Quorum;
use super::share::Claim;
use super::view::FleetView;
use super::wire::{Field, Fields};
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::parts::pause::ServerPause;
use crate::settings::{LimitKind, Retry};

/// The pace at which callers are let back in after a pause that a peer was told of.
const ROUND_TRIP: Nanos = Nanos::from_millis(50);

/// What a [`Link`] knows while it visits its policy.
pub(super) struct SyncContext<'a> {
    pub options: &'a Options,
    pub fleet: &'a FleetView,
    /// The policy's line of the latest summary.
    pub heard: &'a Fields,
    /// Whether the policy sees that summary for the first time.
    pub is_news: bool,
    /// A random fraction. A policy's own would not do: every instance may have been given the same seed.
    pub chance: f64,
    pub now: Nanos,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Link {
    /// The policy's line in the latest summary.
    pub heard: Fields,
    /// Its line in the next report.
    pub line: Fields,
    /// The last round in which the host showed the policy.
    pub visited: u64,
    pub manual: Manual,
    /// The stamp of the last summary that the policy has seen.
    stamp: u64,
    quorum: Quorum,
    pub claim: Claim,
    pause: Pause,
}

impl Link {
    /// Forgets an evicted policy, when a new one takes its name and key.
    pub fn forget_policy(&mut self) {
        *self = Self { heard: self.heard, manual: std::mem::take(&mut self.manual), ..Self::default() };
    }

    /// Whether the host showed the policy in this round or the last.
    pub fn is_recent(&self, round: u64) -> bool {
        self.visited + 1 >= round
    }

    /// Applies the summary to the policy, and writes its line of the next report. A cost limiter has a link of
    /// its own, for which `limit` is [`LimitKind::Cost`].
    pub fn sync(
        &mut self,
        policy: &mut Policy,
        limit: LimitKind,
        options: &Options,
        fleet: &FleetView,
        chance: f64,
    ) {
        let is_news = self.stamp != fleet.stamp;
        self.stamp = fleet.stamp;
        let sync = SyncContext { options, fleet, heard: &self.heard, is_news, chance, now: policy.now() };
        self.line = Fields::default();
        self.claim.sync(policy, limit, &sync, &mut self.line);
        if limit == LimitKind::Rate {
            self.manual.sync(policy, &sync);
            self.quorum.sync(policy, &sync, &mut self.line);
            self.pause.sync(policy, &sync, &mut self.line);
        }
    }
}

/// A server's pause travels as the time that is left of it, so clocks need not agree.
#[derive(Clone, Debug, Default)]
struct Pause {
    /// The end of the latest pause, whichever instance the server told of it.
    until: Nanos,
    /// The end of the latest pause that the server told this instance of. Only that one is reported, because
    /// passing on the pauses of others would prolong them.
    own_until: Nanos,
}

impl Pause {
    fn sync(&mut self, policy: &mut Policy, sync: &SyncContext<'_>, line: &mut Fields) {
        policy.with_server_pause(|pause, retry| self.sync_pause(pause, retry, sync, line));
    }

    fn sync_pause(
        &mut self,
        pause: &mut ServerPause,
        retry: &Retry,
        sync: &SyncContext<'_>,
        line: &mut Fields,
    ) {
        let now = sync.now;
        if let Some(until) = pause.holds_until(now).filter(|until| *until > self.until) {
            self.until = until;
            self.own_until = until;
        }
        let heard_until = sync.fleet.read_at + Nanos::from_millis(sync.heard[Field::Pause]);
        // A report ages on its way here, so a known pause comes back seeming up to this much longer.
        let is_another =
            self.until == Nanos::ZERO || heard_until > self.until + sync.options.interval.times(3);
        if heard_until > now && is_another && sync.is_news {
            pause.pause(retry, heard_until - now, false, ROUND_TRIP, now);
            self.until = pause.holds_until(now).unwrap_or(now);
        }
        line[Field::Pause] = (self.own_until - now).ceil_millis();
    }
}
