//! Divides a fleet's limit by demand.
//!
//! Every instance works out its own fair share from the summary. It gives up a surplus at once, but takes
//! more only after others have released it, so the shares in use do not add up to more than the limit.

use super::link::SyncContext;
use super::wire::{Field, Fields};
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::parts::rate_limiter::{Allowance, Usage};
use crate::settings::{LimitKind, LimitScope, RateLimiter};

/// A share grows only to what this many summaries in a row have allowed. That is how long it takes the
/// others to read a summary, give up their surplus, and report what they had spent of it.
pub(super) const CONFIRMATIONS: usize = 3;
/// The most that follows demand. The rest is split evenly, so that an idle instance has something to start on.
const MOST_BY_DEMAND: f64 = 0.98;
/// The most that an instance takes while it knows nothing of the fleet.
const CAUTIOUS_SHARE: f64 = 0.1;
/// A sliding window's spent permits are recorded in this many steps a period.
const RECORDED_STEPS: u64 = 8;

/// An instance's part of the limit. Demand is in multiples of the limit.
pub(super) fn fair_share(demand: f64, all_demand: f64, live: u64) -> f64 {
    // Below the limit, the root gives each instance headroom over its demand.
    let by_demand = all_demand.sqrt().min(MOST_BY_DEMAND);
    let weight = if demand < all_demand { demand / all_demand } else { 1.0 };
    by_demand * weight + (1.0 - by_demand) / live.max(1) as f64
}

/// One instance's claim on one limit.
#[derive(Clone, Debug, Default)]
pub(super) struct Claim {
    /// The demand in each of its last two reports. The summary's totals may hold either.
    demand: [f64; 2],
    /// The share that it last reported as held.
    held: f64,
    /// What each of the latest summaries allowed. The share is the least of these.
    allowed: [f64; CONFIRMATIONS],
    /// What the limiter was last allowed; `None` before the first round.
    last: Option<Allowance>,
    /// Its lines in the instance's [`SpentRecord`](super::spent::SpentRecord).
    pub spent: Vec<Fields>,
}

impl Claim {
    /// Gives one of the policy's limiters its share, and writes its usage into `line`.
    pub fn sync(&mut self, policy: &mut Policy, kind: LimitKind, sync: &SyncContext<'_>, line: &mut Fields) {
        policy.with_limiters(|limiters, cx| {
            let is_shared = |limiter: &(LimitKind, &RateLimiter)| {
                limiter.0 == kind && limiter.1.scope == LimitScope::Fleet
            };
            let Some((_, settings)) = cx.settings.limiters().find(is_shared) else {
                *self = Self::default();
                return;
            };
            let allowance = self.next_allowance(settings, sync);
            if let Some(usage) =
                limiters.share_limit(kind, settings, allowance, sync.fleet.clock.time(cx.now), cx.now)
            {
                self.report(usage, settings, sync, line);
            }
        });
    }

    /// What the limiter may admit until the next round.
    fn next_allowance(&mut self, settings: &RateLimiter, sync: &SyncContext<'_>) -> Allowance {
        let SyncContext { fleet, heard, options, now, .. } = *sync;
        let free = (1.0 - heard.fraction(Field::Held)).max(0.0);
        if fleet.live == 0 {
            self.allowed.fill(share_without_store(settings, sync));
        } else {
            match self.last {
                None if fleet.is_settled() => {
                    self.allowed = [self.allowed_by_summary(free, sync); CONFIRMATIONS]
                }
                None => self.allowed.fill(cautious_share(settings, sync, Nanos::ZERO).min(free)),
                // The process was frozen, and the others have taken it for dead.
                Some(last) if now >= last.valid_until => {
                    self.allowed.fill(last.lapsed_share);
                    self.held = 0.0;
                }
                Some(_) => {}
            }
            if sync.is_news && fleet.is_whole {
                self.allowed.rotate_left(1);
                self.allowed[CONFIRMATIONS - 1] = self.allowed_by_summary(free, sync);
            }
        }

        let is_alone = fleet.is_cut_off || fleet.is_leaving;
        let share = self.share();
        // The others take over a share once its report has expired and further summaries have confirmed that.
        let lifetime = options.lifetime() + options.interval.times(CONFIRMATIONS as u64 - 1);
        *self.last.insert(Allowance {
            share,
            obtainable: if is_alone { share } else { (self.held + free).min(1.0) },
            valid_until: if is_alone { Nanos::NEVER } else { now + lifetime },
            // In a fleet that was far below its limit, a process that stalled should not refuse its calls.
            lapsed_share: share.min(cautious_share(settings, sync, Nanos::ZERO) * free),
        })
    }

    fn share(&self) -> f64 {
        self.allowed.into_iter().fold(1.0, f64::min)
    }

    fn allowed_by_summary(&self, free: f64, SyncContext { fleet, heard, .. }: &SyncContext<'_>) -> f64 {
        let live = fleet.live + u64::from(fleet.is_newcomer);
        let fair = fair_share(self.demand[0].min(self.demand[1]), heard.fraction(Field::Demand), live);
        // Those who hold less than is fair are owed what is free, and what others hold in excess. Each takes
        // the same part of what it is owed.
        let excess = heard.fraction(Field::Excess);
        let available = if excess > 0.0 { free / (free + excess) } else { 1.0 };
        let gain = ((fair - self.held) * available).clamp(0.0, free);
        fair.min(self.held + gain)
    }

    /// Writes the limiter's usage into its line of the report, and notes what it has spent.
    fn report(
        &mut self,
        usage: Usage<'_>,
        settings: &RateLimiter,
        sync: &SyncContext<'_>,
        line: &mut Fields,
    ) {
        line.set_fraction(Field::Demand, usage.demand);
        line.set_fraction(Field::Held, usage.held);
        self.demand = [self.demand[1], line.fraction(Field::Demand)];
        self.held = line.fraction(Field::Held);

        self.spent.clear();
        let period = settings.limit_refresh_period;
        // The report of an instance that is killed outlasts a short period by itself.
        if period <= sync.options.lifetime() && !sync.fleet.is_leaving {
            return;
        }
        let step = if settings.is_sliding() { period.0.div_ceil(RECORDED_STEPS) } else { 1 };
        for entry in usage.spent {
            let Some(free_at) = sync.fleet.clock.time(entry.free_at) else { return };
            let mut spent =
                Fields::of([(Field::Time, Nanos(step).times(free_at.0.div_ceil(step)).ceil_millis())]);
            spent.set_fraction(Field::Held, entry.permits as f64 / settings.limit() as f64);
            self.spent.push(spent);
        }
    }
}

/// The share of an instance that has never read a summary.
fn share_without_store(settings: &RateLimiter, sync: &SyncContext<'_>) -> f64 {
    if !sync.fleet.is_cut_off {
        return cautious_share(settings, sync, Nanos::ZERO);
    }
    if let Some(expected) = sync.options.expected_instances {
        return 1.0 / f64::from(expected);
    }
    // Even in a long period, a few calls get through at once.
    let least = (1.0 / settings.limit() as f64).clamp(CAUTIOUS_SHARE / 10.0, CAUTIOUS_SHARE);
    cautious_share(settings, sync, sync.now - sync.fleet.started_at).max(least)
}

/// A share for an instance that does not know what the fleet has spent. It accrues with the time `elapsed`, so
/// that a series of new instances does not take a tenth of a long period's permits each.
fn cautious_share(settings: &RateLimiter, sync: &SyncContext<'_>, elapsed: Nanos) -> f64 {
    let most = sync.options.expected_instances.map_or(1.0, |expected| 1.0 / f64::from(expected));
    let accrued = (elapsed + Nanos::from_secs(1)).0 as f64 / settings.limit_refresh_period.0 as f64;
    most.min(CAUTIOUS_SHARE) * accrued.min(1.0)
}
