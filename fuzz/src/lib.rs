//! What the targets share: values drawn from a fuzzer's bytes, and calls to put a policy through.

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tripline::config::{Config, Environment};
use tripline::host::{Body, Call, CallOptions, Step};
use tripline::settings::{Allowed, Key};
use tripline::{
    Ask, Kind, Nanos, Outcome, Policy, Priority, Settings, SettingsError, State, ValidSettings, Value,
};

pub type Input<'a> = Unstructured<'a>;

/// Between them, these use every part and both kinds of window.
const POLICIES: [&str; 4] = [
    "circuitBreaker: { slidingWindowSize: 6, waitDurationInOpenState: 1s, rampUpDuration: 1s,
                       permittedNumberOfCallsInHalfOpenState: 2 }
     retry: { retryAfterScope: policy, budget: { minRetries: 1 }, waitDuration: 10 }
     bulkhead: { maxConcurrentCalls: 2, queueCapacity: 2, adaptive: {} }
     rateLimiter: { limitForPeriod: 5, scope: SCOPE }",
    "circuitBreaker: { slidingWindowType: TIME_BASED, slidingWindowSize: 3, minimumNumberOfCalls: 2,
                       waitDurationInOpenState: 1s, exponentialBackoffMultiplier: 2,
                       exponentialMaxWaitDurationInOpenState: 8s, maxWaitDurationInHalfOpenState: 1s,
                       automaticTransitionFromOpenToHalfOpenEnabled: true }
     timeLimiter: { timeoutDuration: 1s }
     bulkhead: { maxConcurrentCalls: 1 }
     rateLimiter: { limitForPeriod: 1, limitRefreshPeriod: 1ms, scope: SCOPE }",
    "preset: standard
     rateLimiter: { limitForPeriod: 10, sliding: true, scope: SCOPE }
     costLimiter: { limitForPeriod: 1000, scope: SCOPE }
     hedge: { delay: 10 }",
    "preset: patient
     bulkhead: { maxConcurrentCalls: 5, queueCapacity: 1 }
     costLimiter: { limitForPeriod: 9, limitRefreshPeriod: 1m, sliding: false, scope: SCOPE }
     chaos: { errorRate: 20, delayRate: 20 }",
];

/// The sample policies, with their rate limiters in this `scope`.
pub fn samples(scope: &str) -> Vec<ValidSettings> {
    let read = |policy: &str| {
        let text = format!("policies:\n  sample:\n     {}", policy.replace("SCOPE", scope));
        let config = Config::parse(text.as_bytes(), tripline::config::Format::Yaml, &Environment::default());
        config.unwrap().get("sample").unwrap().clone()
    };
    POLICIES.map(read).into()
}

/// A number of any size, small ones as often as large ones.
pub fn number(input: &mut Input<'_>) -> Result<u64> {
    let (head, shift): (u16, u8) = input.arbitrary()?;
    Ok(u64::from(head).saturating_mul(1 << (shift % 64)))
}

/// A value that `allowed` admits, most of the time.
pub fn value(input: &mut Input<'_>, allowed: Allowed) -> Result<Value> {
    Ok(match allowed {
        _ if input.ratio(1, 16)? && !input.is_empty() => match input.int_in_range(0..=4)? {
            0 => Value::Null,
            1 => Value::Bool(input.arbitrary()?),
            2 => Value::Number(input.arbitrary()?),
            3 => Value::List(vec![Value::Text(input.arbitrary()?)]),
            _ => Value::Text(input.arbitrary()?),
        },
        Allowed::Flag => Value::Bool(input.arbitrary()?),
        Allowed::Whole(min, max) => Value::Number(number(input)?.clamp(min.into(), max.into()) as f64),
        Allowed::Positive(max) => Value::Number((number(input)? as f64 / 1_024.0).min(max)),
        Allowed::Percentage => Value::Number(f64::from(input.arbitrary::<u8>()? % 101)),
        Allowed::Fraction => Value::Number(f64::from(input.arbitrary::<u8>()?) / 256.0),
        Allowed::Duration(_) => Value::Number(number(input)? as f64 / 64.0),
        Allowed::OneOf(words) => (*input.choose(words)?).into(),
        Allowed::Statuses => Value::List(vec!["5xx".into(), Value::Number(input.arbitrary::<u16>()?.into())]),
        Allowed::Names | Allowed::Text | Allowed::HeaderValue => Value::Text(input.arbitrary()?),
        Allowed::Headers => Value::Map(vec![(input.arbitrary()?, Value::Text(input.arbitrary()?))]),
        Allowed::Part(keys) => {
            let mut entries: Vec<(String, Value)> = Vec::new();
            for _ in 0..input.int_in_range(0..=keys.len().min(8))? {
                let Key { name, allowed, .. } = *input.choose(keys)?;
                entries.retain(|(other, _)| other != name);
                entries.push((name.to_owned(), value(input, allowed)?));
            }
            Value::Map(entries)
        }
    })
}

pub fn assert_reads_back(settings: &ValidSettings) {
    assert_eq!(ValidSettings::read(&settings.to_value()).as_ref(), Ok(settings));
}

/// Variables for placeholders, and two active profiles.
pub fn environment() -> Environment {
    let variables = [("WAIT", "2s"), ("A", "${A}"), ("A_B", "7")];
    Environment::new(variables.map(|(name, value)| (name.into(), value.into())), vec!["eu,a".into()])
}

/// Text from a file must not forge a line of a log.
pub fn assert_one_line(message: &str) {
    assert!(!message.contains(['\n', '\r']), "{message:?}");
}

/// Whatever a config held, its policies are sound and its messages are single lines.
pub fn check_config(config: std::result::Result<Config, SettingsError>) {
    match config {
        Ok(config) => {
            config.policies().for_each(|(_, settings)| assert_reads_back(settings));
            config.notices().iter().for_each(|notice| assert_one_line(&notice.to_string()));
        }
        Err(error) => assert_one_line(&error.to_string()),
    }
}

/// One policy's tree.
pub fn policy_tree(input: &mut Input<'_>) -> Result<Value> {
    let mut tree = value(input, Allowed::Part(Settings::KEYS))?;
    if let Value::Map(entries) = &mut tree
        && input.arbitrary()?
    {
        entries.push((Settings::PRESET.name.to_owned(), value(input, Settings::PRESET.allowed)?));
    }
    Ok(tree)
}

fn outcome(input: &mut Input<'_>) -> Result<Outcome<'static>> {
    let [ok, busy, down] = [200, 429, 503].map(Outcome::response);
    let mut outcome = *input.choose(&[ok, busy, down, Outcome::of(Kind::Unsent), Outcome::error("Error")])?;
    if input.arbitrary()? {
        outcome.hints.retry_after = Some(Nanos(number(input)?));
    }
    Ok(outcome)
}

/// Gives a policy one input from an operator, or one whole call. `now` moves as far as the call waits.
pub fn exercise(policy: &mut Policy, input: &mut Input<'_>, now: &mut Nanos) -> Result<()> {
    match input.int_in_range(0..=7)? {
        0 => {
            use State::*;
            let state = *input.choose(&[Closed, Open, HalfOpen, ForcedOpen, Disabled, MetricsOnly])?;
            let _ = policy.transition_to(state, *now);
        }
        1 => {
            policy.snapshot(*now);
            policy.fast_path(*now);
        }
        2 | 3 => {
            let (permits, cost) = (number(input)? as u32, number(input)? as u32);
            let priority = *input.choose(Priority::ALL)?;
            let ask = Ask { permits, cost, priority, reserve: input.arbitrary()?, ..Ask::default() };
            if let Ok(permit) = policy.acquire(ask, *now) {
                policy.record(permit, &outcome(input)?, *now);
            }
        }
        _ => call(policy, input, now)?,
    }
    Ok(())
}

fn call(policy: &mut Policy, input: &mut Input<'_>, now: &mut Nanos) -> Result<()> {
    let resend = Some(tripline::http::Resend::AndHedge);
    let priority = *input.choose(Priority::ALL)?;
    let options =
        CallOptions { resend, priority, cost: input.int_in_range(1..=12)?, ..CallOptions::default() };
    let mut call = Call::new(policy, options, *now);
    let mut step = call.poll(policy, *now);
    for _ in 0..8 {
        step = match step {
            Step::Start(attempt) if input.arbitrary()? => {
                call.finish(policy, attempt.number, &outcome(input)?, *now)
            }
            Step::Start(attempt) if input.arbitrary()? => {
                call.answer(policy, attempt.number, &outcome(input)?, Body::Finite, *now)
            }
            _ if call.wake_at() == Nanos::NEVER => break,
            _ => {
                *now = call.wake_at().max(*now);
                call.poll(policy, *now)
            }
        };
    }
    call.cancel(policy, *now);
    Ok(())
}
