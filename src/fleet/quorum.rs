//! Opens a breaker when most of the fleet has, and closes it when they recover.

use super::Options;
use super::link::SyncContext;
use super::view::FleetView;
use super::wire::{Field, Fields};
use crate::base::counters::Counter;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::parts::breaker::{Breaker, BreakerContext, Opener};

/// One instance alone never opens the others, however small the fleet or the quorum.
const MIN_VOTES: u64 = 2;
/// An instance whose calls succeeded this shortly before an outage stays closed.
const RECENT: Nanos = Nanos::from_secs(10);
/// In the balance of successes and failures, a call's weight halves in about this time.
const MEMORY: Nanos = Nanos::from_secs(1);

/// Whether enough breakers are open for the rest to follow. Followers abstain, so that new instances, which
/// all start as followers, cannot dilute a quorum.
pub(super) fn is_met(heard: &Fields, fleet: &FleetView, options: &Options) -> bool {
    let votes = heard[Field::Votes];
    let voters = fleet.live.saturating_sub(heard[Field::Followers]);
    votes >= MIN_VOTES && votes * 100 > voters * u64::from(options.quorum)
}

#[derive(Clone, Debug, Default)]
pub(super) struct Quorum {
    /// Since when the quorum has been met.
    outage_since: Option<Nanos>,
    evidence: Evidence,
    /// The breaker's epoch whose open wait has been lengthened at random.
    staggered: Option<u32>,
    was_open: bool,
    /// Until when the report says that this breaker has recovered.
    recovered_until: Nanos,
}

impl Quorum {
    pub fn sync(&mut self, policy: &mut Policy, sync: &SyncContext<'_>, line: &mut Fields) {
        let counters = policy.counters();
        self.evidence.update(
            counters[Counter::SuccessfulAttempts],
            counters[Counter::FailedAttempts],
            sync.now,
        );
        policy.with_breaker(|breaker, cx| {
            if breaker.state() == State::Closed && self.was_open {
                // Its own probes or an operator closed the breaker, and the other instances must not reopen it.
                self.evidence.count_as_good(cx.now);
                self.recovered_until = cx.now + sync.options.settling_time();
            }
            if sync.fleet.is_whole {
                self.follow(breaker, cx, sync);
            }
            let opener = breaker.opener();
            self.was_open = opener.is_some();
            line[Field::Votes] = matches!(opener, Some(Opener::Evidence { until }) if cx.now < until).into();
            line[Field::Followers] = (opener == Some(Opener::Peers) && self.outage_since.is_some()).into();
            line[Field::Recovered] = (opener.is_none() && cx.now < self.recovered_until).into();
        });
    }

    fn follow(&mut self, breaker: &mut Breaker, cx: &mut BreakerContext<'_>, sync: &SyncContext<'_>) {
        if is_met(sync.heard, sync.fleet, sync.options) {
            let since = *self.outage_since.get_or_insert(cx.now);
            if breaker.state() == State::Closed && !self.evidence.is_good_since(since - RECENT) {
                breaker.open_with_peers(cx);
            }
            let generation = Some(breaker.epoch().generation);
            if self.staggered != generation {
                self.staggered = generation;
                breaker.stagger_probes(sync.chance, cx.now);
            }
        } else {
            let has_just_ended = self.outage_since.take().is_some();
            // Without a recovery, the voters have only left or fallen silent, and a probe must tell.
            match (breaker.opener(), sync.heard[Field::Recovered] > 0) {
                (Some(Opener::Peers), true) => breaker.recover(cx.now, cx),
                (Some(Opener::Peers), false) | (Some(Opener::Evidence { .. }), true) if has_just_ended => {
                    breaker.probe_within(sync.options.interval.times(4), sync.chance, cx.now);
                }
                _ => {}
            }
        }
    }
}

/// How an instance's own latest calls went. It is read off the counters, so a call does nothing for it.
#[derive(Clone, Debug, Default)]
struct Evidence {
    successes: u64,
    failures: u64,
    /// Successes less failures, the older ones weighing less.
    balance: f64,
    last_call: Nanos,
}

impl Evidence {
    fn update(&mut self, successes: u64, failures: u64, now: Nanos) {
        let good = successes.saturating_sub(self.successes);
        let bad = failures.saturating_sub(self.failures);
        self.successes = successes;
        self.failures = failures;
        if good > 0 || bad > 0 {
            let kept = MEMORY.0 as f64 / (MEMORY + (now - self.last_call)).0 as f64;
            self.balance = self.balance * kept + good as f64 - bad as f64;
            self.last_call = now;
        }
    }

    fn count_as_good(&mut self, now: Nanos) {
        self.balance = self.balance.max(1.0);
        self.last_call = now;
    }

    fn is_good_since(&self, since: Nanos) -> bool {
        self.balance > 0.0 && self.last_call >= since
    }
}
