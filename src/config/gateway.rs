//! The `CircuitBreaker` and `Retry` filters of Spring Cloud Gateway's routes.
//!
//! A route's policy has the name of its breaker, or else the route's id.

use indexmap::IndexMap;

use super::profiles::comma_list;
use super::walk::{self, Leaf, after, is_path};
use super::{Drafts, Reader};
use crate::base::text::{OneLine, same_word};
use crate::base::time::Nanos;
use crate::base::value::Value;
use crate::settings::scalar::Scalar;
use crate::settings::{Allowed, Retry, Settings, SettingsError, Status};

const ROOT: &str = "spring.cloud.gateway";
/// Where the routes stand under [`ROOT`] in the newer versions.
const FLAVOURS: [&str; 3] = ["server.webflux", "server.webmvc", "mvc"];
const BREAKER: &str = "CircuitBreaker";
const RETRY: &str = "Retry";
/// The arguments of the short form, `Retry=3,BAD_GATEWAY`, in order.
const RETRY_ARGUMENTS: &[&str] = &[
    "retries",
    "statuses",
    "methods",
    "backoff.firstBackoff",
    "backoff.maxBackoff",
    "backoff.factor",
    "backoff.basedOnPreviousValue",
    "jitter.randomFactor",
    "timeout",
];
/// Gateway validates its filters itself, and none has more than a dozen arguments.
const MAX_ARGUMENTS: usize = 200;

#[derive(Default)]
struct Filter {
    path: String,
    name: String,
    /// Each single value, with its path below `args`.
    arguments: Vec<(String, Value)>,
}

#[derive(Default)]
struct Route {
    id: Option<String>,
    filters: IndexMap<String, Filter>,
    /// The document that it is written in. A later one replaces a list whole.
    document: usize,
}

#[derive(Default)]
pub(super) struct Dialect {
    routes: IndexMap<String, Route>,
    default_filters: Route,
}

impl Dialect {
    pub fn read(&mut self, leaf: &Leaf<'_>, cx: &mut Reader<'_>) {
        if after(&leaf.segments, ROOT).is_some() {
            self.read_value(&leaf.path, leaf.value, leaf.document, cx);
        }
    }

    /// Flattens the lists of routes and filters to the form that they have in a properties file.
    fn read_value(&mut self, path: &str, value: &Value, document: usize, cx: &mut Reader<'_>) {
        match value {
            _ if path.len() > walk::MAX_PATH_BYTES => {}
            Value::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.read_value(&format!("{path}[{index}]"), item, document, cx);
                }
            }
            Value::Map(entries) => {
                for (key, item) in entries {
                    self.read_value(&format!("{path}.{key}"), item, document, cx);
                }
            }
            Value::Null => {}
            _ => self.read_single(path, value, document, cx),
        }
    }

    fn read_single(&mut self, path: &str, value: &Value, document: usize, cx: &mut Reader<'_>) {
        let segments: Vec<_> = walk::split(path).collect();
        let Some(below) = after(&segments, ROOT) else { return };
        let below = FLAVOURS.iter().find_map(|flavour| after(below, flavour)).unwrap_or(below);
        if below.last().is_some_and(|last| same_word(last, "response-timeout")) {
            cx.notice(path, "is the HTTP client's own timeout, so it is not carried over");
        } else if let Some(filter) = after(below, "default-filters") {
            if self.default_filters.document != document {
                self.default_filters = Route { document, ..Route::default() };
            }
            self.default_filters.read_filter(filter, path, value);
        } else if let Some([index, key @ ..]) = after(below, "routes") {
            if self.routes.first().is_some_and(|(_, route)| route.document != document) {
                self.routes.clear();
            }
            let route = self.routes.entry((*index).to_owned()).or_default();
            route.document = document;
            if is_path(key, "id") {
                route.id = value.to_text();
            } else if let Some(filter) = after(key, "filters") {
                route.read_filter(filter, path, value);
            }
        }
    }

    /// Returns the name of each breaker that a filter uses, with the filter's path.
    pub fn build(
        &self,
        drafts: &mut Drafts,
        cx: &mut Reader<'_>,
    ) -> Result<Vec<(String, String)>, SettingsError> {
        let mut breakers = Vec::new();
        let default_breaker = self.default_filters.filter(BREAKER);
        let default_retry = self.default_filters.filter(RETRY);
        let default_bulk: usize = default_breaker.into_iter().chain(default_retry).map(Filter::bulk).sum();
        for route in self.routes.values().chain([&self.default_filters]) {
            route.note_ignored(cx);
            if route.filter(BREAKER).or(route.filter(RETRY)).is_none() {
                continue;
            }
            cx.count_copy(default_bulk + drafts.undeclared_bulk(), ROOT)?;
            let mut name = route.id.clone();
            if let Some(filter) = route.filter(BREAKER).or(default_breaker) {
                let added = add_breaker(filter, route, drafts, cx);
                if let Some(breaker) = cx.or_notice(added) {
                    breakers.push((breaker.clone(), filter.path.clone()));
                    name = Some(breaker);
                }
            }
            let Some(filter) = route.filter(RETRY).or(default_retry) else { continue };
            if name.is_none() && !std::ptr::eq(route, &self.default_filters) {
                cx.notice(&filter.path, "this Retry filter is ignored, because its route has no id");
                continue;
            }
            let added = add_retry(filter, name.as_deref(), drafts, cx);
            cx.or_notice(added);
        }
        Ok(breakers)
    }
}

impl Route {
    fn read_filter(&mut self, segments: &[&str], path: &str, value: &Value) {
        let Some((index, key)) = segments.split_first() else { return };
        let filter = self.filters.entry((*index).to_owned()).or_default();
        let text = value.to_text().unwrap_or_default();
        if let Some(argument) = after(key, "args") {
            if filter.arguments.len() < MAX_ARGUMENTS {
                filter.arguments.push((argument.join("."), value.clone()));
            }
        } else if is_path(key, "name") {
            filter.path = path.rsplit_once('.').map_or(path, |(filter, _)| filter).to_owned();
            filter.name = text;
        } else if key.is_empty() {
            let (name, arguments) = text.split_once('=').unwrap_or((&text, ""));
            let keys = if name.trim() == RETRY { RETRY_ARGUMENTS } else { &["name", "fallbackUri"] };
            let arguments = keys.iter().zip(comma_list(&arguments.into()));
            filter.arguments = arguments.map(|(key, text)| (key.to_string(), Value::Text(text))).collect();
            filter.path = path.to_owned();
            filter.name = name.trim().to_owned();
        }
    }

    fn filter(&self, name: &str) -> Option<&Filter> {
        self.filters.values().find(|filter| filter.name == name)
    }

    fn note_ignored(&self, cx: &mut Reader<'_>) {
        for filter in self.filters.values() {
            match filter.name.as_str() {
                "RequestRateLimiter" | "RateLimiter" => cx.notice(
                    &filter.path,
                    "Gateway's rate limiter is not carried over; write a rateLimiter, and get the policy by key",
                ),
                BREAKER | "Hystrix" if filter.values("fallbackUri").next().is_some() => cx.notice(
                    &filter.path,
                    "its fallbackUri is ignored; write a fallback under \"policies\", or pass one to the call",
                ),
                _ => {}
            }
        }
    }
}

impl Filter {
    /// About how much memory the arguments take.
    fn bulk(&self) -> usize {
        self.arguments.iter().filter_map(|(_, value)| value.to_text()).map(|text| text.len()).sum()
    }

    fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Value> {
        let is_key = move |path: &str| after(&path.split('.').collect::<Vec<_>>(), key).is_some();
        self.arguments.iter().filter(move |(path, _)| is_key(path)).map(|(_, value)| value)
    }

    /// An argument's items, each converted by `convert`; `None` if the argument is not written.
    fn list<T>(
        &self,
        key: &str,
        expected: &Allowed,
        convert: fn(&Value) -> Option<T>,
        cx: &mut Reader<'_>,
    ) -> Result<Option<Vec<T>>, SettingsError> {
        let written: Vec<_> = self.values(key).cloned().collect();
        if written.is_empty() {
            return Ok(None);
        }
        let locate = |error: SettingsError| error.under(key).under("args").under(&self.path);
        let resolved = cx.placeholders.resolve_all(&Value::List(written)).map_err(locate)?;
        let items = comma_list(&resolved).into_iter().map(Value::Text);
        let read = |item| convert(&item).ok_or_else(|| locate(SettingsError::not_allowed(&item, expected)));
        items.map(read).collect::<Result<_, _>>().map(Some)
    }

    fn single<T: Scalar>(
        &self,
        key: &str,
        expected: &Allowed,
        cx: &mut Reader<'_>,
    ) -> Result<Option<T>, SettingsError> {
        Ok(self.list(key, expected, T::read, cx)?.and_then(|mut items| items.pop()))
    }
}

/// Declares the filter's breaker if the config does not, and returns its name.
fn add_breaker(
    filter: &Filter,
    route: &Route,
    drafts: &mut Drafts,
    cx: &mut Reader<'_>,
) -> Result<String, SettingsError> {
    let name = filter.single("name", &Allowed::Text, cx)?.or(filter.single("id", &Allowed::Text, cx)?);
    let name = name.or(route.id.clone()).ok_or_else(|| SettingsError::at(&filter.path, "it has no name"))?;
    let statuses = filter.list("statusCodes", &Allowed::Statuses, status, cx)?;
    let default = drafts.undeclared.as_ref().and_then(|settings| settings.circuit_breaker.clone());
    let policy = drafts.get_or_declare(Some(&name)).map_err(|error| error.under(&filter.path))?;
    let breaker = policy.circuit_breaker.get_or_insert(default.unwrap_or_default());
    if breaker.failure_statuses.is_none() {
        breaker.failure_statuses = statuses;
    } else if statuses.is_some() && statuses != breaker.failure_statuses {
        let message = format!("its statusCodes are ignored, because \"{}\" has others", OneLine(&name));
        cx.notice(&filter.path, &message);
    }
    if drafts.origin(&name, "circuitBreaker").is_none() {
        drafts.note_origin(&name, "circuitBreaker", &filter.path);
    }
    Ok(name)
}

fn add_retry(
    filter: &Filter,
    name: Option<&str>,
    drafts: &mut Drafts,
    cx: &mut Reader<'_>,
) -> Result<(), SettingsError> {
    let retry = retry_settings(filter, cx)?;
    let shown = OneLine(name.unwrap_or(super::DEFAULT));
    let has_own_retry = match name {
        Some(name) => drafts.origin(name, "retry").is_some_and(|it| Some(it) != drafts.origin("", "retry")),
        None => drafts.origin("", "retry").is_some(),
    };
    let policy = drafts.get_or_declare(name).map_err(|error| error.under(&filter.path))?;
    if has_own_retry && policy.retry.as_ref() != Some(&retry) {
        cx.notice(
            &filter.path,
            &format!("this Retry filter is ignored, because \"{shown}\" has another retry"),
        );
        return Ok(());
    }
    policy.retry = Some(retry);
    drafts.note_origin(name.unwrap_or_default(), "retry", &filter.path);
    let message = format!(
        "this Retry filter becomes the retry of \"{shown}\", which also sends idempotent methods that the filter \
         does not list again"
    );
    cx.notice(&filter.path, &message);
    for key in ["exceptions", "timeout"] {
        if filter.values(key).next().is_some() {
            cx.notice(&filter.path, &format!("its argument \"{key}\" is ignored"));
        }
    }
    Ok(())
}

fn retry_settings(filter: &Filter, cx: &mut Reader<'_>) -> Result<Retry, SettingsError> {
    const DURATION: Allowed = Allowed::Duration(Nanos::ZERO);
    let retries: u32 = filter.single("retries", &Allowed::Whole(0, 999), cx)?.unwrap_or(3);
    let mut statuses = filter.list("statuses", &Allowed::Statuses, status, cx)?.unwrap_or_default();
    statuses.extend(filter.list("series", &Allowed::Statuses, status, cx)?.unwrap_or(vec![Status::Class(5)]));
    let mut retry = Retry::new().max_attempts(retries.saturating_add(1)).retry_statuses(statuses);
    retry.retry_methods = filter.list("methods", &Allowed::Names, String::read, cx)?.unwrap_or_default();
    retry.wait_duration = Nanos::ZERO;
    if filter.values("backoff").next().is_some() {
        let first_wait = filter.single("backoff.firstBackoff", &DURATION, cx)?;
        let factor = filter.single("backoff.factor", &Allowed::Positive(1e6), cx)?;
        retry.wait_duration = first_wait.unwrap_or(Nanos::from_millis(5));
        retry.max_wait_duration = filter.single("backoff.maxBackoff", &DURATION, cx)?;
        retry.exponential_backoff_multiplier = factor.or(Some(2.0));
    }
    retry.randomized_wait_factor = filter.single("jitter.randomFactor", &Allowed::Fraction, cx)?;
    let checked = Settings::new().retry(retry.clone()).check_all();
    checked.map_err(|error| SettingsError::at(&filter.path, &error.to_string()))?;
    Ok(retry)
}

/// A status by its number, or by its name in Spring's `HttpStatus` or `HttpStatus.Series`.
fn status(value: &Value) -> Option<Status> {
    const SERIES: [&str; 5] = ["INFORMATIONAL", "SUCCESSFUL", "REDIRECTION", "CLIENT_ERROR", "SERVER_ERROR"];
    let name = value.to_text()?;
    let class = (1..).zip(SERIES).find(|(_, series)| same_word(series, &name));
    Status::read(value).or(class.map(|(class, _)| Status::Class(class))).or_else(|| Status::named(&name))
}
