//! `hystrix.command.<name>` and `hystrix.threadpool.<name>`, in which each property falls back to `default`.

use std::collections::HashSet;

use super::block::{Block, Blocks, PARENT, Target, block_of};
use super::walk::{Leaf, after, is_path};
use super::{DEFAULT, Drafts, Reader, names, zuul};
use crate::base::state::State;
use crate::base::text::same_word;
use crate::base::time::Nanos;
use crate::settings::scalar::Scalar;
use crate::settings::{Allowed, Bulkhead, CircuitBreaker, Settings, SettingsError, TimeLimiter, WindowType};

pub(super) const ROOT: &str = "hystrix";

const BREAKER_ENABLED: &str = "circuitBreaker.enabled";
const VOLUME: &str = "circuitBreaker.requestVolumeThreshold";
const ERROR_PERCENTAGE: &str = "circuitBreaker.errorThresholdPercentage";
const SLEEP: &str = "circuitBreaker.sleepWindowInMilliseconds";
const FORCE_OPEN: &str = "circuitBreaker.forceOpen";
const FORCE_CLOSED: &str = "circuitBreaker.forceClosed";
const WINDOW: &str = "metrics.rollingStats.timeInMilliseconds";
const TIMEOUT_ENABLED: &str = "execution.timeout.enabled";
const TIMEOUT: &str = "execution.isolation.thread.timeoutInMilliseconds";
const INTERRUPT: &str = "execution.isolation.thread.interruptOnTimeout";
const STRATEGY: &str = "execution.isolation.strategy";
const SEMAPHORES: &str = "execution.isolation.semaphore.maxConcurrentRequests";
const POOL_NAME: &str = "threadPoolKeyOverride";
pub(super) const COMMAND_KEYS: &[&str] = &[
    BREAKER_ENABLED,
    VOLUME,
    ERROR_PERCENTAGE,
    SLEEP,
    FORCE_OPEN,
    FORCE_CLOSED,
    WINDOW,
    TIMEOUT_ENABLED,
    TIMEOUT,
    INTERRUPT,
    STRATEGY,
    SEMAPHORES,
    POOL_NAME,
];

const CORE_SIZE: &str = "coreSize";
const MAXIMUM_SIZE: &str = "maximumSize";
const MAY_GROW: &str = "allowMaximumSizeToDivergeFromCoreSize";
const QUEUE_SIZE: &str = "maxQueueSize";
const QUEUE_THRESHOLD: &str = "queueSizeRejectionThreshold";
pub(super) const POOL_KEYS: &[&str] = &[CORE_SIZE, MAXIMUM_SIZE, MAY_GROW, QUEUE_SIZE, QUEUE_THRESHOLD];

/// The prefixes of the properties that have no counterpart.
const WITHOUT_EFFECT: &[&str] = &[
    "metrics",
    "fallback",
    "requestCache",
    "requestLog",
    "keepAliveTimeMinutes",
    "execution.isolation.thread.interruptOnFutureCancel",
    "execution.isolation.thread.interruptOnCancel",
];

/// The property behind each setting that can be out of range, so that an error names what was written.
const ORIGINS: [(&str, &str); 3] = [
    ("circuitBreaker.failureRateThreshold", ERROR_PERCENTAGE),
    ("circuitBreaker.waitDurationInOpenState", SLEEP),
    ("circuitBreaker.slidingWindowSize", WINDOW),
];

pub(super) const STRATEGIES: Allowed = Allowed::OneOf(&["THREAD", "SEMAPHORE"]);
pub(super) const COUNT: Allowed = Allowed::Whole(0, i32::MAX as u32);
pub(super) const MILLIS: Allowed = Allowed::Duration(Nanos::ZERO);

#[derive(Default)]
pub(super) struct Dialect {
    commands: Blocks,
    pools: Blocks,
}

impl Dialect {
    pub fn read(
        &mut self,
        leaf: &Leaf<'_>,
        below: &[&str],
        cx: &mut Reader<'_>,
    ) -> Result<(), SettingsError> {
        let (blocks, known, named) = match below {
            [kind, named @ ..] if same_word(kind, "command") => (&mut self.commands, COMMAND_KEYS, named),
            [kind, named @ ..] if same_word(kind, "threadpool") => (&mut self.pools, POOL_KEYS, named),
            _ => {
                if !leaf.is_empty() {
                    cx.notice(&leaf.path, "is ignored; only hystrix.command and hystrix.threadpool are read");
                }
                return Ok(());
            }
        };
        // A name may hold dots, so it ends where a property begins.
        let begins_property = |at: &usize| {
            let mut firsts = known.iter().chain(WITHOUT_EFFECT).filter_map(|key| key.split('.').next());
            firsts.any(|first| same_word(first, named[*at]))
        };
        let (name, property) =
            named.split_at((1..named.len()).find(begins_property).unwrap_or(named.len().min(1)));
        if name.is_empty() || (property.is_empty() && !leaf.is_empty()) {
            cx.notice(&leaf.path, "is ignored; a name or \"default\" must stand before the property");
            return Ok(());
        }
        let block = block_of(blocks, &name.join("."), leaf, property.len())?;
        match known.iter().find(|key| is_path(property, key)) {
            Some(&POOL_NAME) => block.set_last(Target::plain(PARENT), leaf, cx)?,
            Some(key) => block.set_last(Target::plain(key), leaf, cx)?,
            None if property.is_empty() => {}
            None if WITHOUT_EFFECT.iter().any(|start| after(property, start).is_some()) => {
                cx.notice(&leaf.path, "has no counterpart here, so it has no effect");
            }
            None => cx.unknown(&leaf.path, &property.join("."), known),
        }
        Ok(())
    }

    pub fn build(
        &self,
        zuul: &zuul::Dialect,
        drafts: &mut Drafts,
        cx: &mut Reader<'_>,
    ) -> Result<(), SettingsError> {
        if self.commands.is_empty() && self.pools.is_empty() && !zuul.has_isolation_keys() {
            return Ok(());
        }
        zuul.note_ignored(cx);
        let mut chosen_pools = HashSet::new();
        for (name, block) in self.commands.iter().filter(|(name, _)| *name != DEFAULT) {
            let pool = block.parent(cx)?.unwrap_or_else(|| zuul.pool_name(name, cx));
            if !chosen_pools.insert(pool.clone()) {
                cx.notice(
                    &block.path,
                    "shares its thread pool in Hystrix; here each command has a cap of that size",
                );
            }
            *names::get_or_add(&mut drafts.declared, name)? = self.settings(name, &pool, zuul, cx)?;
        }
        for name in zuul.services().filter(|name| !self.commands.contains_key(*name)) {
            let pool = zuul.pool_name(name, cx);
            *names::get_or_add(&mut drafts.declared, name)? = self.settings(name, &pool, zuul, cx)?;
            chosen_pools.insert(pool);
        }
        for (name, block) in
            self.pools.iter().filter(|(name, _)| *name != DEFAULT && !chosen_pools.contains(*name))
        {
            if drafts.declared.contains_key(name) {
                cx.notice(&block.path, "is ignored, because the command of this name chooses another pool");
                continue;
            }
            let message = "no command has this name or chooses it with threadPoolKeyOverride, so it is a policy of its own";
            cx.notice(&block.path, message);
            *names::get_or_add(&mut drafts.declared, name)? = self.settings(name, name, zuul, cx)?;
        }
        for (name, block) in self.pools.iter().chain(self.commands.iter()) {
            for part in ["timeLimiter", "bulkhead"] {
                drafts.note_origin(if name == DEFAULT { "" } else { name }, part, &block.path);
            }
        }
        if let Some(entry) = self.commands.get(DEFAULT).and_then(|block| block.get(PARENT)) {
            cx.notice(&entry.path, "is ignored; as in Hystrix, only a named command can choose its pool");
        }
        if self.commands.contains_key(DEFAULT) || self.pools.contains_key(DEFAULT) || zuul.is_used() {
            let pool = zuul.pool_name(DEFAULT, cx);
            drafts.undeclared = Some(self.settings(DEFAULT, &pool, zuul, cx)?);
        }
        Ok(())
    }

    fn settings(
        &self,
        name: &str,
        pool: &str,
        zuul: &zuul::Dialect,
        cx: &mut Reader<'_>,
    ) -> Result<Settings, SettingsError> {
        let command = Properties::of(&self.commands, name);
        let mut settings = Settings::new().circuit_breaker(breaker(&command, cx)?);

        let gateway = zuul.command_defaults(name, cx);
        let default_timeout = gateway.as_ref().map_or(Nanos::from_secs(1), |gateway| gateway.timeout);
        let timeout = command.read(TIMEOUT, &MILLIS, default_timeout, cx)?;
        let timeout = command.flag(TIMEOUT_ENABLED, true, cx)?.then_some(timeout);
        if timeout.is_some() {
            let limiter = TimeLimiter::new().cancel_running_future(command.flag(INTERRUPT, true, cx)?);
            settings.time_limiter = Some(TimeLimiter { timeout_duration: timeout, ..limiter });
        }

        let mut strategy = command.read(STRATEGY, &STRATEGIES, "THREAD".to_owned(), cx)?;
        let mut semaphores = command.read(SEMAPHORES, &COUNT, 10, cx)?;
        if let Some(gateway) = gateway {
            let gateway_strategy = if gateway.semaphores.is_some() { "SEMAPHORE" } else { "THREAD" };
            if command.yields_to_zuul(STRATEGY, !same_word(&strategy, gateway_strategy), cx) {
                strategy = gateway_strategy.to_owned();
            }
            if let Some(limit) = gateway.semaphores
                && command.yields_to_zuul(SEMAPHORES, limit != semaphores, cx)
            {
                semaphores = limit;
            }
        }
        settings.bulkhead = Some(if same_word(strategy.trim(), "THREAD") {
            thread_pool(&Properties::of(&self.pools, pool), timeout, cx)?
        } else if same_word(strategy.trim(), "SEMAPHORE") {
            Bulkhead::new().max_concurrent_calls(semaphores)
        } else {
            let error = SettingsError::not_allowed(&strategy.as_str().into(), &STRATEGIES);
            return Err(error.under(command.path(STRATEGY)));
        });

        if let Err(error) = settings.check_all() {
            return Err(match ORIGINS.iter().find(|(key, _)| *key == error.path()) {
                Some((_, property)) => SettingsError::at(command.path(property), error.problem()),
                None => error.under(name).under(ROOT),
            });
        }
        Ok(settings)
    }
}

fn breaker(command: &Properties<'_>, cx: &mut Reader<'_>) -> Result<CircuitBreaker, SettingsError> {
    let window = command.read(WINDOW, &MILLIS, Nanos::from_secs(10), cx)?;
    if window.as_secs() != window.ceil_secs() && command.own.is_some_and(|own| own.get(WINDOW).is_some()) {
        cx.notice(command.path(WINDOW), "is rounded up to whole seconds");
    }
    let initial_state = match (
        command.flag(BREAKER_ENABLED, true, cx)?,
        command.flag(FORCE_OPEN, false, cx)?,
        command.flag(FORCE_CLOSED, false, cx)?,
    ) {
        (false, ..) => State::Disabled,
        (_, true, _) => State::ForcedOpen,
        (_, _, true) => State::MetricsOnly,
        _ => State::Closed,
    };
    Ok(CircuitBreaker {
        sliding_window_type: WindowType::TimeBased,
        sliding_window_size: window.ceil_secs().try_into().unwrap_or(u32::MAX),
        minimum_number_of_calls: command.read(VOLUME, &COUNT, 20, cx)?.max(1),
        failure_rate_threshold: command.read(ERROR_PERCENTAGE, &Allowed::Positive(100.0), 50.0, cx)?,
        wait_duration_in_open_state: command.read(SLEEP, &MILLIS, Nanos::from_secs(5), cx)?,
        permitted_number_of_calls_in_half_open_state: 1,
        slow_call_duration_threshold: super::NEVER_SLOW,
        initial_state,
        ..CircuitBreaker::new()
    })
}

fn thread_pool(
    pool: &Properties<'_>,
    timeout: Option<Nanos>,
    cx: &mut Reader<'_>,
) -> Result<Bulkhead, SettingsError> {
    let mut size = pool.read(CORE_SIZE, &COUNT, 10, cx)?;
    if pool.flag(MAY_GROW, false, cx)? {
        size = size.max(pool.read(MAXIMUM_SIZE, &COUNT, 10, cx)?);
    }
    let bulkhead = Bulkhead::new().max_concurrent_calls(size);
    // Hystrix's -1, for no queue, saturates to 0.
    let queue = pool.read(QUEUE_SIZE, &COUNT, 0.0, cx)? as u32;
    Ok(match queue.min(pool.read(QUEUE_THRESHOLD, &COUNT, 5, cx)?) {
        0 => bulkhead,
        // Hystrix's timeout runs while a call is queued.
        queue => Bulkhead { max_wait_duration: timeout, ..bulkhead.queue_capacity(queue) },
    })
}

/// A name's own block, and the default one.
struct Properties<'a> {
    own: Option<&'a Block>,
    default: Option<&'a Block>,
}

impl<'a> Properties<'a> {
    fn of(blocks: &'a Blocks, name: &str) -> Self {
        Self { own: blocks.get(name), default: blocks.get(DEFAULT) }
    }

    fn holder(&self, key: &str) -> Option<&'a Block> {
        [self.own, self.default].into_iter().flatten().find(|block| block.get(key).is_some())
    }

    fn path(&self, key: &str) -> &'a str {
        self.holder(key).and_then(|block| block.get(key)).map_or(ROOT, |entry| &entry.path)
    }

    fn read<T: Scalar>(
        &self,
        key: &str,
        expected: &Allowed,
        default: T,
        cx: &mut Reader<'_>,
    ) -> Result<T, SettingsError> {
        let Some(block) = self.holder(key) else { return Ok(default) };
        Ok(block.read(key, expected, cx)?.unwrap_or(default))
    }

    /// Whether Zuul's value for a property applies. It ranks below a command's own, and above `default`.
    fn yields_to_zuul(&self, key: &str, values_differ: bool, cx: &mut Reader<'_>) -> bool {
        let Some(holder) = self.holder(key) else { return true };
        if self.default.is_none_or(|default| default.path != holder.path) {
            return false;
        }
        if values_differ {
            let message = "is ignored, as it is in Zuul, where zuul.ribbonIsolationStrategy and \
                           zuul.semaphore.maxSemaphores (100) take its place";
            cx.notice(self.path(key), message);
        }
        true
    }

    fn flag(&self, key: &str, default: bool, cx: &mut Reader<'_>) -> Result<bool, SettingsError> {
        self.read(key, &Allowed::Flag, default, cx)
    }
}
