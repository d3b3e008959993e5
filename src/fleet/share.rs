//! Divides a fleet's rate limit by demand.
//!
//! Every instance works out its own fair share from the summary. It gives up a surplus at once, but takes
//! more only as others release it, so the shares in use do not add up to more than the limit.

use super::link::Scene;
use super::wire::{Field, Fields};
use crate::engine::policy::Policy;
use crate::parts::rate_limiter::Limiter;
use crate::settings::{LimitScope, RateLimiter};

/// The most that follows demand. The rest is split evenly, so that an idle instance has something to start on.
const MOST_BY_DEMAND: f64 = 0.98;
/// The most that an instance has for the moment until the store first answers.
const JOINING_SHARE: f64 = 0.1;

/// An instance's part of the limit. Demand is in multiples of the limit.
pub(super) fn fair_share(demand: f64, all_demand: f64, live: u64) -> f64 {
    // Below the limit, the root gives each instance headroom over its demand.
    let by_demand = all_demand.sqrt().min(MOST_BY_DEMAND);
    let weight = if demand < all_demand { demand / all_demand } else { 1.0 };
    by_demand * weight + (1.0 - by_demand) / live.max(1) as f64
}

/// What an instance last reported, and so what the summary's totals hold of it.
#[derive(Debug, Default)]
pub(super) struct Claim {
    demand: f64,
    held: f64,
}

impl Claim {
    pub fn sync(&mut self, policy: &mut Policy, scene: &Scene<'_>, line: &mut Fields) {
        policy.with_rate_limiter(|limiter, settings| {
            if settings.scope == LimitScope::Fleet {
                self.sync_limiter(limiter, settings, scene, line);
            }
        });
    }

    fn sync_limiter(
        &mut self,
        limiter: &mut Limiter,
        settings: &RateLimiter,
        scene: &Scene<'_>,
        line: &mut Fields,
    ) {
        if let Some(share) = self.next_share(scene, limiter.allowance().is_some()) {
            limiter.set_share(settings, share, scene.now);
        }
        if let Some(allowance) = limiter.allowance() {
            line.set_fraction(Field::Demand, allowance.demand(settings));
            line.set_fraction(Field::Held, allowance.held(settings));
            (self.demand, self.held) = (line.fraction(Field::Demand), line.fraction(Field::Held));
        }
    }

    fn next_share(
        &self,
        Scene { options, fleet, heard, is_news, .. }: &Scene<'_>,
        has_share: bool,
    ) -> Option<f64> {
        if fleet.live == 0 {
            let expected = 1.0 / f64::from(options.expected_instances);
            return Some(if fleet.has_failed { expected } else { expected.min(JOINING_SHARE) });
        }
        if has_share && !(*is_news && fleet.is_whole) {
            return None;
        }
        let fair =
            fair_share(self.demand, heard.fraction(Field::Demand), fleet.live + u64::from(fleet.is_newcomer));
        // Those who hold less than is fair are owed what is free, and what others hold in excess.
        let (free, excess) = ((1.0 - heard.fraction(Field::Held)).max(0.0), heard.fraction(Field::Excess));
        let granted = if excess > 0.0 { free / (free + excess) } else { 1.0 };
        Some(fair.min(self.held + ((fair - self.held) * granted).max(0.0).min(free)))
    }
}
