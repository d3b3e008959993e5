//! The parts of a policy, and the one list of them that every path through the engine walks.

pub(crate) mod breaker;
pub(crate) mod budget;
pub(crate) mod bulkhead;
pub(crate) mod chaos;
pub(crate) mod concurrency;
pub(crate) mod drain;
pub(crate) mod hedge;
pub(crate) mod hold;
mod late_starts;
pub(crate) mod latency;
pub(crate) mod part;
pub(crate) mod pause;
pub(crate) mod rate_limiter;
pub(crate) mod retention;
pub(crate) mod traffic;
mod walk;

// The order is that of admission, outermost first. The workers of a proxy keep the shared parts in one cell.
walk::parts! {
    per_worker {
        drain: drain::Drain,
        traffic: traffic::Traffic,
        earned_budget: budget::EarnedBudget,
        concurrency: concurrency::ConcurrencyLimit,
    }
    shared {
        budget: budget::RetryBudget,
        breaker: breaker::Breaker,
        pause: pause::ServerPause,
        limiters: rate_limiter::Limiters,
        bulkhead: bulkhead::Bulkhead,
    }
    per_worker {
        latency: latency::Latency,
        hedge: hedge::Hedging,
        chaos: chaos::FaultInjection,
    }
}
