//! Config trees in every dialect, built from real keys so that most get past the first check.
#![no_main]

use libfuzzer_sys::arbitrary::Result;
use libfuzzer_sys::fuzz_target;
use tripline::config::Config;
use tripline::settings::Allowed;
use tripline::{Settings, Value};
use tripline_fuzz::{Input, check_config, environment, value};

const NAMES: &str = "default a b A [a.b] [0] a-b";
const TEXTS: &str = "${ } : ${a} ${b} ${A} ${WAIT} ${policies.a.extends} \\ a b default eu , ! & | ( ) 1 0 s \
                     true false THREAD SEMAPHORE standard Retry CircuitBreaker = BAD_GATEWAY SERVER_ERROR";
const GENERAL: &str = "a b spring.profiles spring.profiles.active spring.profiles.include spring.profiles.default \
                       spring.profiles.group.a spring.profiles.group.eu spring.config.activate.on-profile \
                       spring.config.import policies resilience4j hystrix";
const SPRING: &str = "baseConfig base-config maxThreadPoolSize coreThreadPoolSize maxRetryAttempts maxWaitTime \
                      ringBufferSizeInClosedState limitRefreshPeriodInMillis retryStatuses[0] retryStatuses[2]";
const HYSTRIX: &str = "circuitBreaker.enabled circuitBreaker.forceOpen circuitBreaker.forceClosed \
                       circuitBreaker.errorThresholdPercentage circuitBreaker.requestVolumeThreshold \
                       circuitBreaker.sleepWindowInMilliseconds execution.isolation.strategy \
                       execution.isolation.semaphore.maxConcurrentRequests execution.timeout.enabled \
                       execution.isolation.thread.timeoutInMilliseconds metrics.rollingStats.timeInMilliseconds \
                       threadPoolKeyOverride coreSize maximumSize maxQueueSize queueSizeRejectionThreshold \
                       allowMaximumSizeToDivergeFromCoreSize";
const CLOUD: &str = "spring.cloud.circuitbreaker.resilience4j.disableTimeLimiter feign.circuitbreaker.enabled \
                     spring.cloud.circuitbreaker.resilience4j.disableTimeLimiterMap.a ribbon.ReadTimeout \
                     spring.cloud.circuitbreaker.bulkhead.resilience4j.enabled a.ribbon.MaxAutoRetries \
                     ribbon.MaxAutoRetriesNextServer zuul.ribbonIsolationStrategy zuul.semaphore.maxSemaphores \
                     zuul.eureka.b.semaphore.maxSemaphores zuul.threadPool.useSeparateThreadPools";
const ROUTES: &str = "routes[0] routes[1] server.webflux.routes[0] default-filters[0]";
const ROUTE: &str = "id name filters[0] filters[1].name filters[1].args.name filters[1].args.statusCodes[0] \
                     filters[1].args.retries filters[1].args.series filters[1].args.backoff.factor \
                     filters[1].args.backoff.firstBackoff filters[1].args.jitter.randomFactor";

fn word<'a>(input: &mut Input<'a>, words: &'static str) -> Result<&'a str> {
    let words: Vec<_> = words.split(' ').collect();
    match words.get(input.choose_index(words.len() + 1)?) {
        Some(word) => Ok(word),
        None => input.arbitrary(),
    }
}

/// A key's path, and what it takes if the schema says so.
fn key<'a>(input: &mut Input<'a>) -> Result<(Vec<&'a str>, Allowed)> {
    let (name, part) = (word(input, NAMES)?, input.choose(Settings::KEYS)?);
    let key = if let Allowed::Part(keys) = part.allowed { input.choose(keys)? } else { part };
    let (module, group) = (
        if input.arbitrary()? { word(input, "thread-pool-bulkhead")? } else { part.name },
        word(input, "instances configs backends")?,
    );
    let count = Allowed::Whole(0, u32::MAX);
    Ok(match input.int_in_range(0..=8)? {
        0 => (vec!["policies", name, part.name], part.allowed),
        1 => (vec!["policies", name, part.name, key.name], key.allowed),
        2 => (vec!["policies", name, word(input, "extends preset")?], Settings::PRESET.allowed),
        3 => (vec!["resilience4j", module, group, name, key.name], key.allowed),
        4 => (vec!["resilience4j", module, group, name, word(input, SPRING)?], count),
        5 => (vec!["hystrix", word(input, "command threadpool")?, name, word(input, HYSTRIX)?], count),
        6 => (vec![word(input, CLOUD)?], count),
        7 => (vec!["spring.cloud.gateway", word(input, ROUTES)?, word(input, ROUTE)?], count),
        _ => (vec![word(input, GENERAL)?], Allowed::Names),
    })
}

fn entry(input: &mut Input<'_>) -> Result<(String, Value)> {
    let (mut path, allowed) = key(input)?;
    let mut leaf = match input.int_in_range(0..=7)? {
        words @ 1..=5 => Value::Text((0..words).map(|_| word(input, TEXTS)).collect::<Result<_>>()?),
        _ => value(input, allowed)?,
    };
    // The start of the path is dotted, and the rest is nested.
    for _ in 0..input.choose_index(path.len())? {
        leaf = Value::Map(vec![(path.pop().unwrap().to_owned(), leaf)]);
    }
    Ok((path.join("."), leaf))
}

fn documents(input: &mut Input<'_>) -> Result<Value> {
    let (mut documents, mut entries) = (Vec::new(), Vec::new());
    while !input.is_empty() {
        entries.push(entry(input)?);
        if input.ratio(1, 8)? || input.is_empty() {
            documents.push(Value::Map(std::mem::take(&mut entries)));
        }
    }
    Ok(Value::List(documents))
}

fuzz_target!(|bytes: &[u8]| {
    let Ok(tree) = documents(&mut Input::new(bytes)) else { return };
    check_config(Config::read(&tree, &environment()));
    check_config(Config::read(&tree, &Default::default()));
});
