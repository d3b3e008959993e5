//! Zuul's and Ribbon's keys, which change the defaults of the Hystrix command around each service.

use super::block::{Block, Blocks, Target, block_of};
use super::hystrix::{COUNT, MILLIS, STRATEGIES};
use super::walk::{Leaf, after, is_path};
use super::{DEFAULT, Reader};
use crate::base::text::same_word;
use crate::base::time::Nanos;
use crate::settings::scalar::{Scalar, flag};
use crate::settings::{Allowed, SettingsError};

const STRATEGY: &str = "zuul.ribbonIsolationStrategy";
const SEMAPHORES: &str = "zuul.semaphore.maxSemaphores";
const SEPARATE_POOLS: &str = "zuul.threadPool.useSeparateThreadPools";
const POOL_PREFIX: &str = "zuul.threadPool.threadPoolKeyPrefix";
const READ_TIMEOUT: &str = "ribbon.ReadTimeout";
const CONNECT_TIMEOUT: &str = "ribbon.ConnectTimeout";
const RETRIES: &str = "ribbon.MaxAutoRetries";
const NEXT_SERVERS: &str = "ribbon.MaxAutoRetriesNextServer";
pub(super) const GLOBAL_KEYS: &[&str] = &[
    STRATEGY,
    SEMAPHORES,
    SEPARATE_POOLS,
    POOL_PREFIX,
    READ_TIMEOUT,
    CONNECT_TIMEOUT,
    RETRIES,
    NEXT_SERVERS,
];

const NO_RETRIES: &str = "Ribbon's retries are not carried over, since they move between a service's servers; \
                          write a retry for this name under \"policies\"";
const CLIENT_TIMEOUT: &str = "is the HTTP client's own timeout, so it is not carried over";

/// What Zuul gives a service's Hystrix command.
pub(super) struct CommandDefaults {
    pub timeout: Nanos,
    /// `None` if the command runs in a thread pool.
    pub semaphores: Option<u32>,
}

#[derive(Default)]
pub(super) struct Dialect {
    is_used: bool,
    global: Block,
    services: Blocks,
    /// The path of each key without a counterpart, and the notice that it gets in a Hystrix config.
    ignored: Vec<(String, &'static str)>,
}

impl Dialect {
    pub fn read(&mut self, leaf: &Leaf<'_>) -> Result<(), SettingsError> {
        let segments = &leaf.segments[..];
        let Some((first, rest)) = segments.split_first() else { return Ok(()) };
        let is_zuul = same_word(first, "zuul");
        if leaf.is_empty() || !(is_zuul || segments.iter().take(2).any(|word| same_word(word, "ribbon"))) {
            return Ok(());
        }
        self.is_used |= is_zuul;

        let known = |segments| GLOBAL_KEYS.iter().find(|key| is_path(segments, key));
        if let Some(key) = known(segments) {
            self.global.set(Target::plain(key), leaf);
        } else if let Some(key) = known(rest) {
            block_of(&mut self.services, first, leaf, rest.len())?.set(Target::plain(key), leaf);
        } else if let Some([service, key @ ..]) = after(segments, "zuul.eureka")
            && is_path(key, "semaphore.maxSemaphores")
        {
            block_of(&mut self.services, service, leaf, key.len())?.set(Target::plain(SEMAPHORES), leaf);
        }

        let is =
            |keys: &[&str]| segments.last().is_some_and(|last| keys.iter().any(|key| same_word(last, key)));
        if is(&["retryable", "MaxAutoRetries", "MaxAutoRetriesNextServer"]) && flag(leaf.value) != Some(false)
        {
            self.ignored.push((leaf.path.clone(), NO_RETRIES));
        } else if is(&["ReadTimeout", "ConnectTimeout", "socketTimeoutMillis", "connectTimeoutMillis"]) {
            self.ignored.push((leaf.path.clone(), CLIENT_TIMEOUT));
        }
        Ok(())
    }

    pub fn is_used(&self) -> bool {
        self.is_used
    }

    /// Whether Zuul's keys describe policies even without any key of Hystrix's.
    pub fn has_isolation_keys(&self) -> bool {
        let mut blocks = self.services.values().chain([&self.global]);
        blocks.any(|block| block.get(STRATEGY).or(block.get(SEMAPHORES)).is_some())
    }

    /// The services that have keys of their own.
    pub fn services(&self) -> impl Iterator<Item = &str> {
        self.services.keys().map(String::as_str).filter(|name| self.is_used && *name != DEFAULT)
    }

    pub fn note_ignored(&self, cx: &mut Reader<'_>) {
        for (path, message) in &self.ignored {
            cx.notice(path, message);
        }
    }

    fn value<T: Scalar>(
        &self,
        service: &str,
        key: &str,
        expected: &Allowed,
        cx: &mut Reader<'_>,
    ) -> Option<T> {
        let own = self.services.get(service).and_then(|block| block.read_or_notice(key, expected, cx));
        own.or_else(|| self.global.read_or_notice(key, expected, cx))
    }

    /// `None` unless the config is Zuul's.
    pub fn command_defaults(&self, service: &str, cx: &mut Reader<'_>) -> Option<CommandDefaults> {
        if !self.is_used {
            return None;
        }
        // Zuul's timeout leaves time for every try that Ribbon may make.
        let one_try = self.value(service, READ_TIMEOUT, &MILLIS, cx).unwrap_or(Nanos::from_secs(1))
            + self.value(service, CONNECT_TIMEOUT, &MILLIS, cx).unwrap_or(Nanos::from_secs(1));
        let retries: u32 = self.value(service, RETRIES, &COUNT, cx).unwrap_or(0);
        let next_servers: u32 = self.value(service, NEXT_SERVERS, &COUNT, cx).unwrap_or(1);
        let timeout = one_try.times(u64::from(retries) + 1).times(u64::from(next_servers) + 1);
        let semaphores = self.value(service, SEMAPHORES, &COUNT, cx).unwrap_or(100);
        Some(CommandDefaults { timeout, semaphores: (!self.uses_threads(cx)).then_some(semaphores) })
    }

    fn uses_threads(&self, cx: &mut Reader<'_>) -> bool {
        let strategy: Option<String> = self.global.read_or_notice(STRATEGY, &STRATEGIES, cx);
        strategy.is_some_and(|strategy| same_word(&strategy, "THREAD"))
    }

    /// The thread pool of a command that does not choose one.
    pub fn pool_name(&self, command: &str, cx: &mut Reader<'_>) -> String {
        if !self.uses_threads(cx) {
            return command.to_owned();
        }
        if self.global.read_or_notice(SEPARATE_POOLS, &Allowed::Flag, cx) != Some(true) {
            return "RibbonCommand".to_owned();
        }
        self.global.read_or_notice::<String>(POOL_PREFIX, &Allowed::Text, cx).unwrap_or_default() + command
    }
}
