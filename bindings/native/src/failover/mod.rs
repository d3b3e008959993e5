//! Fail-over: one call across several providers, regions or keys.

mod call;
#[cfg(feature = "reqwest")]
pub(crate) mod endpoint;
mod routed;
mod targets;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub use call::FailoverCall;
use routed::NamedValue;
pub(crate) use routed::{FastRoute, ListedTarget, RoutedCall, Router, TargetPolicies};
use smol_str::SmolStr;
pub(crate) use targets::SharedFailover;
use tripline::config::Config;
use tripline::{ErrorCode, Failure, Settings, SettingsError, Topic};

use crate::{ListenerId, Options, Policy, Registry, RegistryEvent};

/// Sends each call to a target that is well, and moves it on when that target fails. Clones are cheap.
///
/// A target can be any value, such as a client. Each has a [`Policy`] of its own, with its own breaker and limits.
/// A call has one deadline, one count of attempts and one retry budget, across all the targets.
///
/// ```
/// use std::io;
/// use tripline_native::{Failover, Preset};
///
/// let regions = Failover::new("api", [("eu", "eu.example"), ("us", "us.example")], Preset::Standard)?;
/// let served_by = regions.execute_blocking(|host, _| match *host {
///     "eu.example" => Err(io::Error::from(io::ErrorKind::ConnectionRefused)),
///     other => Ok(other),
/// })?;
/// assert_eq!(served_by, "us.example");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Failover<T> {
    pub(crate) shared: Arc<SharedFailover>,
    target: PhantomData<fn(T) -> T>,
}

fn named_values<T: Send + Sync + 'static>(
    targets: impl IntoIterator<Item = (impl AsRef<str>, T)>,
) -> Vec<NamedValue> {
    targets
        .into_iter()
        .map(|(name, value)| NamedValue { name: name.as_ref().into(), value: Arc::new(value) })
        .collect()
}

impl Registry {
    /// The fail-over of this name, with these targets in their listed order.
    ///
    /// A target's policy is the name's key for that target. If the config declares `name/target`, it is that
    /// policy instead. While a fail-over of this name and type exists, this sets its targets and gives it.
    pub fn failover<T: Send + Sync + 'static>(
        &self,
        name: &str,
        targets: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Failover<T>, SettingsError> {
        let values = named_values(targets);
        let shared = match self.find_failover::<T>(name) {
            Some(known) => known.set_targets(Some(values)).map(|()| known)?,
            None => self.add_failover::<T>(SharedFailover::new(self, name, values)?),
        };
        Ok(Failover { shared, target: PhantomData })
    }
}

impl<T: Send + Sync + 'static> Failover<T> {
    /// A fail-over across these named targets, in their listed order. Each target's policy has `settings`.
    pub fn new(
        name: &str,
        targets: impl IntoIterator<Item = (impl AsRef<str>, T)>,
        settings: impl Into<Settings>,
    ) -> Result<Self, SettingsError> {
        Self::with_options(name, targets, settings, Options::new())
    }

    /// As [`new`](Self::new), with a clock or a seed of your choosing.
    pub fn with_options(
        name: &str,
        targets: impl IntoIterator<Item = (impl AsRef<str>, T)>,
        settings: impl Into<Settings>,
        options: Options,
    ) -> Result<Self, SettingsError> {
        Registry::with_options(Config::from_settings([(name, settings.into())])?, options)
            .failover(name, targets)
    }

    /// Replaces the targets. Those whose names stay keep their state, and calls in flight go on.
    pub fn set_targets(
        &self,
        targets: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<(), SettingsError> {
        self.shared.set_targets(Some(named_values(targets)))
    }
}

impl<T> Failover<T> {
    /// Its name.
    pub fn name(&self) -> &str {
        self.shared.own.name()
    }

    /// The policy of the target with this name, if there is one.
    pub fn policy(&self, target: &str) -> Option<Policy> {
        self.shared
            .targets()
            .iter()
            .find(|listed| listed.named.name == target)
            .map(|listed| listed.policy.clone())
    }

    /// The registry that has the targets' policies, for their metrics and health, or to reload their settings.
    pub fn registry(&self) -> &Registry {
        &self.shared.registry
    }

    /// As [`Registry::on`], for the policies of this fail-over's targets.
    pub fn on(
        &self,
        topic: Topic,
        listener: impl Fn(RegistryEvent<'_>) + Send + Sync + 'static,
    ) -> ListenerId {
        let name = self.name().to_owned();
        self.registry().on(topic, move |event| {
            if event.policy().strip_prefix(&name).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            {
                listener(event);
            }
        })
    }

    /// Removes a listener.
    pub fn off(&self, id: ListenerId) {
        self.registry().off(id);
    }

    /// As [`Policy::drain`], for the calls to all the targets.
    pub fn drain(&self, timeout: Duration) -> impl Future<Output = bool> + Send + use<T> {
        self.shared.drain_targets();
        self.shared.own.drain(timeout)
    }

    /// As [`drain`](Self::drain), but blocks the thread.
    pub fn drain_blocking(&self, timeout: Duration) -> bool {
        self.shared.drain_targets();
        self.shared.own.drain_blocking(timeout)
    }
}

impl<T> Clone for Failover<T> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), target: PhantomData }
    }
}

impl<T> fmt::Debug for Failover<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failover").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// How one target failed or refused a call; see [`Details::causes`](crate::Details::causes).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetFailure {
    target: SmolStr,
    failure: Failure,
}

impl TargetFailure {
    /// The target's name.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// How it failed or refused.
    pub fn code(&self) -> ErrorCode {
        self.failure.code
    }

    /// How long until it would admit a call, where that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.failure.retry_after.map(Duration::from)
    }
}

/// Why a call through a fail-over failed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Causes {
    pub message: String,
    pub targets: Vec<TargetFailure>,
}
