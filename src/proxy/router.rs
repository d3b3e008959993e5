//! How the filter has Envoy's router retry.
//!
//! A filter cannot send a request again, but it can set the request headers that tell the router when to. The
//! router calls each sending a try. The same filter is listed under the router as the gate, where it holds each
//! try until the policy admits it, and marks the responses that are to be retried.

use crate::base::outcome::Outcome;
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::http::Resend;
use crate::settings::Settings;

/// The response header that tells the router how many seconds to wait, if the route's retry policy names it.
pub const WAIT_HEADER: &str = "x-tripline-wait";
/// The `root_id` of a gate that needs no config, and that no cluster replaces by filters of its own.
pub const GATE_ROOT_ID: &str = "gate-on-every-cluster";
/// The `root_id` of a filter that leaves the router's headers in filter state, for the next filter to set. Envoy
/// matches a request's route again whenever a wasm filter sets one of its headers.
pub const KEEP_ROUTE_ROOT_ID: &str = "keep-route";
/// The largest request body that is sent again: Envoy's default buffer.
pub const MAX_BODY_BYTES: u64 = 1 << 20;

/// The request headers that the router reads.
pub mod headers {
    /// Which kinds of failure it retries.
    pub const RETRY_ON: &str = "x-envoy-retry-on";
    /// How often at most.
    pub const MAX_RETRIES: &str = "x-envoy-max-retries";
    /// The response header that asks for a retry.
    pub const RETRIABLE_HEADER: &str = "x-envoy-retriable-header-names";
    /// The HTTP statuses that it retries.
    pub const RETRIABLE_STATUSES: &str = "x-envoy-retriable-status-codes";
    /// The gRPC statuses that it retries.
    pub const RETRY_GRPC_ON: &str = "x-envoy-retry-grpc-on";
    /// When it gives up on a try.
    pub const PER_TRY_TIMEOUT: &str = "x-envoy-upstream-rq-per-try-timeout-ms";
    /// Whether it then starts another beside it.
    pub const HEDGE: &str = "x-envoy-hedge-on-per-try-timeout";
    /// All of them.
    pub const ALL: [&str; 7] =
        [RETRY_ON, MAX_RETRIES, RETRIABLE_HEADER, RETRIABLE_STATUSES, RETRY_GRPC_ON, PER_TRY_TIMEOUT, HEDGE];
}

/// These say that nothing was sent, or that the gate asks for a retry.
const RETRY_ON_UNSENT: &str = "connect-failure,refused-stream,reset-before-request,retriable-headers";
/// `reset` includes the router's own timeout of a try.
const RETRY_ON_ANY: &str = "reset,retriable-headers";
/// The longest that the router waits between two tries by itself.
const ROUTERS_BACKOFF: Nanos = Nanos::from_millis(250);
/// The router aborts a try this much later than the policy times it out, at most.
const LONGEST_SLACK: Nanos = Nanos::from_secs(2);
const TIMER_MARGIN: Nanos = Nanos::from_millis(10);

/// Whether a policy can send a request twice.
pub fn may_retry(settings: &Settings) -> bool {
    !settings.is_shadow() && settings.retry.as_ref().is_some_and(|retry| retry.max_attempts > 1)
}

/// What the router is told about one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPlan {
    /// The value of `x-envoy-retry-on`.
    pub retry_on: &'static str,
    /// The value of `x-envoy-max-retries`.
    pub max_retries: u32,
    /// Whether the request may be sent again after it may have reached the upstream.
    pub is_repeatable: bool,
    /// When the router gives up on a try, counted from its arrival at the gate; [`Nanos::NEVER`] if it does not.
    /// Nothing else can end an attempt and leave the request alive.
    pub per_try_timeout: Nanos,
    /// Whether the router then starts another try beside the first, in place of aborting it.
    pub hedges: bool,
    /// How long a try can be held and still have the whole of its timeout.
    slack: Nanos,
}

impl RetryPlan {
    /// The plan for a call that may make `retries` more attempts after the one that is starting.
    pub(super) fn new(policy: &Policy, resend: Resend, retries: u32, has_gate: bool) -> Self {
        let settings = policy.settings();
        let retries = if resend == Resend::Never { 0 } else { retries };
        let longest_wait = settings.retry.as_ref().map_or(Nanos::ZERO, |retry| {
            let backoff = retry.backoff();
            backoff.bounds(1).1.max(backoff.bounds(retry.max_attempts - 1).1)
        });
        let slack = longest_wait.min(LONGEST_SLACK) + TIMER_MARGIN;
        let is_repeatable = resend >= Resend::Assumed && retries > 0;
        let hedges = is_repeatable && resend == Resend::AndHedge;
        let total = settings.total_duration();
        let per_try_timeout = if !is_repeatable {
            Nanos::NEVER
        } else if hedges {
            policy.traffic().lost_after(total, settings, policy.now())
        } else if replaces_lost_attempts(settings) && policy.traffic().is_known() {
            // Every try gets the same time, so a shorter one would abort all the tries of a slow but healthy call.
            policy.traffic().overdue_after(total, settings) + TIMER_MARGIN
        } else {
            settings.attempt_timeout() + slack
        };
        Self {
            retry_on: if is_repeatable { RETRY_ON_ANY } else { RETRY_ON_UNSENT },
            max_retries: if has_gate {
                retries.saturating_add(spare_tries(longest_wait, retries))
            } else {
                retries
            },
            is_repeatable,
            per_try_timeout,
            hedges,
            slack,
        }
    }

    /// When the router aborts a try; [`Nanos::NEVER`] if it does not.
    fn aborts_after(&self) -> Nanos {
        if self.hedges { Nanos::NEVER } else { self.per_try_timeout }
    }

    /// Whether a try that has been held for `span` has enough of its time left. If not, the router soon replaces it.
    pub(super) fn may_release(&self, span: Nanos) -> bool {
        span <= self.slack + Nanos((self.aborts_after() - self.slack).0 / 2)
    }

    /// Whether a try that ended after `span` was aborted by the router's timer.
    pub(super) fn was_aborted(&self, span: Nanos) -> bool {
        span + TIMER_MARGIN > self.aborts_after()
    }

    /// The value of [`WAIT_HEADER`] before a retry that is due after `wait`.
    ///
    /// The router waits 1 to 1.5 times as long, and the gate holds the try for the rest. A held try takes up a
    /// connection and its own time, so the router gets as much of the wait as it can without being late. It gets
    /// more if the try would lose over a tenth of its time.
    pub(super) fn wait_seconds(&self, wait: Nanos) -> u64 {
        let longest_hold = self.slack + Nanos(self.aborts_after().0 / 10);
        Nanos(wait.0 / 3 * 2).as_secs().max((wait - longest_hold).ceil_secs())
    }

    /// How long all the tries may take, if the router times them by itself.
    pub(super) fn time_without_gate(&self) -> Nanos {
        (self.per_try_timeout + ROUTERS_BACKOFF).times(u64::from(self.max_retries) + 1)
    }
}

fn replaces_lost_attempts(settings: &Settings) -> bool {
    settings.attempt_timeout() == Nanos::NEVER && settings.tunes(|tuning| tuning.replace_lost_attempts)
}

/// How freely the router can send a request again. It starts a try beside another each time that its timer runs
/// out, whether or not the gate lets them through. That suits a lost attempt, but not a hedge after a short delay.
pub(super) fn most_resend(settings: &Settings) -> Resend {
    let hedges = may_retry(settings) && replaces_lost_attempts(settings) && settings.hedge.is_none();
    if hedges { Resend::AndHedge } else { Resend::Always }
}

/// The router connects a try before the gate sees it. So while an upstream refuses connections, a wait uses up
/// about eight tries a second that are never sent.
fn spare_tries(longest_wait: Nanos, retries: u32) -> u32 {
    /// For a `Retry-After`, which is not known yet.
    const MARGIN: u64 = 50;
    u32::try_from(MARGIN + longest_wait.times(retries.into()).as_millis() / 100).unwrap_or(u32::MAX)
}

/// The responses that the router retries by itself, for a request that may meet no gate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RetriedStatuses {
    /// The value of `x-envoy-retriable-status-codes`.
    pub http: String,
    /// The value of `x-envoy-retry-grpc-on`.
    pub grpc: String,
}

impl RetriedStatuses {
    /// The statuses that the policy retries. For an unsafe request, only those that say that nothing was executed.
    pub fn new(settings: &Settings, is_repeatable: bool) -> Self {
        const GRPC: [(u16, &str); 4] = [
            (429, "resource-exhausted"),
            (500, "internal"),
            (503, "unavailable"),
            (504, "deadline-exceeded"),
        ];
        let is_retried = |status: u16| {
            let judgement = settings.judge(&Outcome::response(status));
            judgement.retryable && (is_repeatable || !judgement.may_have_executed)
        };
        let http: Vec<_> = (200..600).filter(|status| is_retried(*status)).map(|it| it.to_string()).collect();
        let grpc: Vec<_> =
            GRPC.iter().filter(|(status, _)| is_retried(*status)).map(|(_, word)| *word).collect();
        Self { http: http.join(","), grpc: grpc.join(",") }
    }
}
