//! Retry budgets, which keep retries and hedges from multiplying the load. A policy uses one of the two at most.

mod earned;
mod fixed;

pub(crate) use earned::EarnedBudget;
pub(crate) use fixed::RetryBudget;
