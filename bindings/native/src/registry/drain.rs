//! Letting the calls of all a registry's policies end as the process shuts down.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use web_time::Instant;

use super::Registry;
use crate::Policy;

impl Registry {
    /// As [`Policy::drain`], for every policy, including those that are made from now on.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tripline_native::{Preset, Registry, config::Config};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tripline_native::SettingsError> {
    /// let registry = Registry::new(Config::from_settings([("search", Preset::Standard.into())])?);
    /// assert!(registry.drain(Duration::from_secs(10)).await);
    /// assert!(registry.get_keyed("search", "a new tenant")?.acquire().is_err());
    /// # Ok(())
    /// # }
    /// ```
    pub fn drain(&self, timeout: Duration) -> impl Future<Output = bool> + Send + use<> {
        let drains: Vec<_> = self.start_drain().iter().map(|policy| policy.drain(timeout)).collect();
        async move {
            for drain in drains {
                if !drain.await {
                    return false;
                }
            }
            true
        }
    }

    /// As [`drain`](Self::drain), but blocks the thread.
    pub fn drain_blocking(&self, timeout: Duration) -> bool {
        let start = Instant::now();
        let waiters: Vec<_> = self.start_drain().iter().map(Policy::start_drain).collect();
        waiters.iter().all(|waiter| waiter.block(timeout.saturating_sub(start.elapsed())))
    }

    /// A policy is made under its shard's lock, so it either sees the flag or is among those that this gives.
    fn start_drain(&self) -> Vec<Policy> {
        self.0.is_draining.store(true, Relaxed);
        let mut policies = self.live(|_| true);
        policies.extend(self.failovers().iter().map(|failover| failover.own.clone()));
        policies
    }
}
