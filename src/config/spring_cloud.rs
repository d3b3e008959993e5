//! Spring Cloud CircuitBreaker's keys. It wraps each of Resilience4j's breakers in a time limiter.

use super::block::{Block, Blocks, Target, block_of};
use super::walk::{Leaf, after, is_path};
use super::{Drafts, Reader};
use crate::base::text::listed;
use crate::settings::scalar::flag;
use crate::settings::{Allowed, SettingsError, TimeLimiter};

const ROOT: &str = "spring.cloud.circuitbreaker";
const ENABLED: &str = "spring.cloud.circuitbreaker.resilience4j.enabled";
const NO_TIME_LIMIT: &str = "spring.cloud.circuitbreaker.resilience4j.disableTimeLimiter";
pub(super) const NO_TIME_LIMIT_BY_NAME: &str =
    "spring.cloud.circuitbreaker.resilience4j.disableTimeLimiterMap";
const BULKHEADS: &str = "spring.cloud.circuitbreaker.bulkhead.resilience4j.enabled";
const FEIGN: &str = "spring.cloud.openfeign.circuitbreaker.enabled";
const OLD_FEIGN: &str = "feign.circuitbreaker.enabled";
pub(super) const SWITCHES: &[&str] = &[ENABLED, NO_TIME_LIMIT, BULKHEADS, FEIGN, OLD_FEIGN];

#[derive(Default)]
pub(super) struct Dialect {
    switches: Block,
    by_name: Blocks,
    /// The first key that shows that the application uses Spring Cloud's breakers.
    first_path: Option<String>,
}

impl Dialect {
    pub fn read(&mut self, leaf: &Leaf<'_>, cx: &mut Reader<'_>) -> Result<(), SettingsError> {
        let segments = &leaf.segments[..];
        if leaf.is_empty() {
            return Ok(());
        }
        let is_under_root = after(segments, ROOT).is_some();
        if let Some(key) = SWITCHES.iter().find(|key| is_path(segments, key)) {
            self.switches.set(Target::plain(key), leaf);
        } else if let Some(name @ [_, ..]) = after(segments, NO_TIME_LIMIT_BY_NAME) {
            block_of(&mut self.by_name, &name.join("."), leaf, 0)?.set(Target::plain(NO_TIME_LIMIT), leaf);
        } else if is_under_root {
            cx.notice(&leaf.path, "has no counterpart here, so it has no effect");
        } else if after(segments, "spring.cloud.loadbalancer.retry").is_some() {
            cx.notice(&leaf.path, "is ignored; write a retry under \"resilience4j\" or \"policies\"");
        } else if is_path(segments, "feign.hystrix.enabled") && flag(leaf.value) == Some(false) {
            cx.notice(&leaf.path, "turns Hystrix off for Feign, but the policies here still apply");
        }
        if is_under_root {
            self.first_path.get_or_insert_with(|| leaf.path.clone());
        }
        Ok(())
    }

    /// The path of a switch, if it is written with this value.
    fn path_if(&self, key: &str, value: bool, cx: &mut Reader<'_>) -> Option<&str> {
        let entry = self.switches.get(key)?;
        (self.switches.read_or_notice(key, &Allowed::Flag, cx) == Some(value)).then_some(&entry.path)
    }

    /// `gateway_breakers` are the names that Gateway's filters use, each with its filter's path.
    pub fn build(
        &self,
        gateway_breakers: &[(String, String)],
        drafts: &mut Drafts,
        cx: &mut Reader<'_>,
    ) -> Result<(), SettingsError> {
        if let Some(path) = self.path_if(ENABLED, false, cx) {
            cx.notice(path, "turns Spring Cloud's breakers off, but the policies here still apply");
            return Ok(());
        }
        let default_limit = drafts.undeclared.as_ref().and_then(|settings| settings.time_limiter.clone());
        let default_limit = default_limit.unwrap_or_default();
        for (name, path) in gateway_breakers {
            self.wrap(&[Some(name.as_str())], path, &default_limit, drafts, cx)?;
        }

        let feign = self.path_if(FEIGN, true, cx).or_else(|| self.path_if(OLD_FEIGN, true, cx));
        let Some(path) = self.first_path.as_deref().or(feign) else { return Ok(()) };
        let has_default_breaker = drafts.origin("", "circuitBreaker").is_some();
        for (name, block) in &self.by_name {
            if has_default_breaker {
                cx.count_copy(drafts.undeclared_bulk(), &block.path)?;
                drafts.get_or_declare(Some(name))?;
            } else if drafts.origin(name, "circuitBreaker").is_none() {
                cx.notice(&block.path, "is ignored, because no breaker has this name");
            }
        }
        let declared: Vec<_> = drafts.declared.keys().cloned().collect();
        let mut names: Vec<_> = declared.iter().map(|name| Some(name.as_str())).chain([None]).collect();
        names.retain(|name| drafts.origin(name.unwrap_or_default(), "circuitBreaker").is_some());
        self.wrap(&names, path, &default_limit, drafts, cx)
    }

    /// Gives these breakers the time limiter and the bulkhead that Spring Cloud runs them with.
    fn wrap(
        &self,
        names: &[Option<&str>],
        path: &str,
        default_limit: &TimeLimiter,
        drafts: &mut Drafts,
        cx: &mut Reader<'_>,
    ) -> Result<(), SettingsError> {
        let is_unlimited_by_default = self.path_if(NO_TIME_LIMIT, true, cx).is_some();
        let has_bulkheads = self.path_if(BULKHEADS, false, cx).is_none();
        let mut limited = Vec::new();
        for &name in names {
            let own_switch = name.and_then(|name| self.by_name.get(name));
            let is_unlimited = own_switch.and_then(|it| it.read_or_notice(NO_TIME_LIMIT, &Allowed::Flag, cx));
            let settings = drafts.get_or_declare(name)?;
            if is_unlimited.unwrap_or(is_unlimited_by_default) {
                settings.time_limiter = None;
            } else if settings.time_limiter.is_none() {
                settings.time_limiter = Some(default_limit.clone());
                limited.push(name.unwrap_or(super::DEFAULT));
            }
            if !has_bulkheads {
                settings.bulkhead = None;
            }
        }
        if !limited.is_empty() {
            let message = format!(
                "Spring Cloud gives every breaker a time limit, of 1s unless \
                 resilience4j.timelimiter.configs.default sets one, so these have it too: {}",
                listed(limited.into_iter())
            );
            cx.notice(path, &message);
        }
        Ok(())
    }
}
