//! Registries: files, keys, reloads and health.

use serde_json::json;
use tripline_native::config::{Config, Environment, Format};
use tripline_native::{Error, ManualClock, Options, Registry, State, Topic};

use crate::{DOWN, OK, ms, poll_once};

fn config(yaml: &str) -> Config {
    Config::parse(yaml.as_bytes(), Format::Yaml, &Environment::default()).unwrap()
}

const FRAGILE: &str =
    "policies: { db: { circuitBreaker: { consecutiveFailures: 1, allowHealthIndicatorToFail: true } } }";

#[test]
fn a_spring_file_loads_as_it_stands() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("application.properties");
    let text = "resilience4j.retry.instances.db.max-attempts=7\nresilience4j.retry.instances.db.colour=red\n";
    std::fs::write(&path, text).unwrap();
    let registry = Registry::load(&path).unwrap();

    assert_eq!(registry.get("db").unwrap().settings().retry.as_ref().unwrap().max_attempts, 7);
    assert_eq!(registry.names(), ["db"]);
    assert!(registry.notices().iter().any(|notice| notice.path.ends_with("colour")));
    assert!(Registry::load("absent.yaml").unwrap_err().to_string().contains("absent.yaml"));
}

#[test]
fn an_unknown_name_is_an_error_that_offers_the_right_one() {
    let error = Registry::new(config(FRAGILE)).get("dv").unwrap_err().to_string();
    assert!(error.contains("dv") && error.contains("db"), "{error}");
}

#[test]
fn a_name_has_one_state_and_each_key_another() {
    let registry = Registry::new(config(FRAGILE));
    assert_eq!(json!(registry.health())["status"], "UP");
    let _ = registry.get_keyed("db", "eu").unwrap().execute_blocking(|_| DOWN);

    let state = |key| registry.clone().get_keyed("db", key).unwrap().state();
    assert_eq!(
        (state("eu"), state("us"), registry.get("db").unwrap().state()),
        (State::Open, State::Closed, State::Closed)
    );
    assert_eq!(json!(registry.health())["status"], "DOWN");
}

#[test]
fn a_flood_of_keys_is_bounded_and_spares_an_open_breaker() {
    let registry = Registry::with_options(config(FRAGILE), Options::new().max_keys(50));
    let _ = registry.get_keyed("db", "broken").unwrap().execute_blocking(|_| DOWN);
    for key in 0..2_000 {
        registry.get_keyed("db", &key.to_string()).unwrap().execute_blocking(|_| OK).unwrap();
    }
    assert_eq!(registry.policies().len(), 50);
    assert_eq!(registry.get_keyed("db", "broken").unwrap().state(), State::Open);
}

#[test]
fn a_reload_reaches_held_policies_and_their_listeners_may_use_the_registry() {
    let registry = Registry::new(config(FRAGILE));
    let (policy, same) = (registry.get("db").unwrap(), registry.clone());
    policy.execute_blocking(|_| OK).unwrap();
    let (sender, heard) = std::sync::mpsc::channel();
    policy.on(Topic::StateChange, move |_| sender.send(same.get("db").unwrap().state()).unwrap());

    registry.reload(config("policies: { db: { circuitBreaker: { initialState: FORCED_OPEN }, retry: {} } }"));
    assert_eq!(heard.try_recv(), Ok(State::ForcedOpen));
    assert!(policy.settings().retry.is_some());
    assert!(matches!(policy.execute_blocking(|_| OK), Err(Error::CircuitBreakerOpen(_))));
}

#[test]
fn a_reload_that_widens_a_bulkhead_lets_its_waiters_in() {
    let slots = |slots| {
        config(&format!(
            "policies:\n  db:\n    bulkhead: {{ maxConcurrentCalls: {slots}, queueCapacity: 1 }}"
        ))
    };
    let registry = Registry::with_options(slots(0), Options::new().clock(ManualClock::new()));
    let policy = registry.get("db").unwrap();
    let mut call = std::pin::pin!(policy.execute(async |_| OK));
    assert!(poll_once(call.as_mut()).is_pending());
    registry.reload(slots(1));
    assert_eq!(poll_once(call), Ok(()).into());
}

#[test]
fn listeners_hear_of_a_state_change_that_only_a_scrape_has_seen() {
    let yaml = "policies: { db: { circuitBreaker: { automaticTransitionFromOpenToHalfOpenEnabled: true } } }";
    let clock = ManualClock::new();
    let registry = Registry::with_options(config(yaml), Options::new().clock(clock.clone()));
    let (policy, same, (sender, heard)) =
        (registry.get("db").unwrap(), registry.clone(), std::sync::mpsc::channel());
    policy.on(Topic::StateChange, move |_| sender.send(same.get("db").unwrap().state()).unwrap());
    for scrape in
        [|registry: &Registry| drop(registry.health()), |registry: &Registry| drop(registry.readings())]
    {
        policy.transition_to(State::Open).unwrap();
        clock.advance(ms(60_000));
        scrape(&registry);
        assert_eq!(heard.try_iter().collect::<Vec<_>>(), [State::Open, State::HalfOpen]);
    }
}

#[test]
fn keys_of_a_seeded_registry_draw_jitter_of_their_own() {
    let delay = |key| {
        let registry = Registry::with_options(
            config("policies: { db: { retry: { jitter: full } } }"),
            Options::new().seed(7),
        );
        registry.get_keyed("db", key).unwrap().next_delay(1, None, None)
    };
    assert_eq!(delay("eu"), delay("eu"));
    assert_ne!(delay("eu"), delay("us"));
}

const ONE_AN_HOUR: &str = "policies: { search: { rateLimiter: { limitForPeriod: 1, limitRefreshPeriod: 1h, timeoutDuration: 0 } } }";

fn is_admitted(registry: &Registry, tenant: u32) -> bool {
    registry.get_keyed("search", &tenant.to_string()).unwrap().execute_blocking(|_| OK).is_ok()
}

#[test]
fn every_tenants_limit_holds_while_threads_pack_and_scrape_its_key() {
    const TENANTS: u32 = 15_000;
    let registry = Registry::new(config(ONE_AN_HOUR));
    let call_each = || {
        let scrape = |tenant: &u32| {
            if tenant.is_multiple_of(5_000) {
                registry.health();
            }
        };
        (0..2)
            .flat_map(|_| 0..TENANTS)
            .inspect(scrape)
            .filter(|tenant| is_admitted(&registry, *tenant))
            .count()
    };
    let admitted = std::thread::scope(|scope| {
        let other = scope.spawn(call_each);
        call_each() + other.join().unwrap()
    });
    assert_eq!(admitted, TENANTS as usize);
    assert!(registry.policies().len() < 13_000);
}

#[test]
fn a_key_inherits_nothing_from_those_that_were_packed_for_it() {
    let registry = Registry::new(config(
        "policies: { db: { circuitBreaker: { consecutiveFailures: 1 } }, cache: { circuitBreaker: {} } }",
    ));
    let (sender, heard) = std::sync::mpsc::channel();
    let own_sender = sender.clone();
    registry.on(Topic::StateChange, move |event| sender.send(event.key().unwrap().to_owned()).unwrap());
    let listened = registry.get_keyed("db", "listened").unwrap();
    listened.on(Topic::StateChange, move |_| own_sender.send("its own".to_owned()).unwrap());
    drop(listened);

    for key in (0..20_000).map(|number| number.to_string()) {
        let other = registry.get_keyed("cache", &key).unwrap();
        assert_eq!(
            other.settings().circuit_breaker,
            registry.get("cache").unwrap().settings().circuit_breaker
        );
        let policy = registry.get_keyed("db", &key).unwrap();
        assert_eq!((policy.state(), policy.counters()), (State::Closed, Default::default()));
        let _ = policy.execute_blocking(|_| DOWN);
        assert_eq!(heard.try_iter().collect::<Vec<_>>(), [key]);
    }
    let _ = registry.get_keyed("db", "listened").unwrap().execute_blocking(|_| DOWN);
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), ["listened", "its own"]);
}

#[test]
fn past_max_keys_new_keys_share_one_limit() {
    let registry = Registry::with_options(config(ONE_AN_HOUR), Options::new().max_keys(10));
    assert_eq!((0..30).filter(|tenant| is_admitted(&registry, *tenant)).count(), 11);
    let error = registry.get_keyed("search", "late").unwrap().execute_blocking(|_| OK).unwrap_err();
    assert!(error.to_string().starts_with("search[(overflow)]: "), "{error}");
}

#[test]
fn a_registrys_listener_hears_every_policy_present_and_future_until_it_is_removed() {
    let registry = Registry::new(config(FRAGILE));
    let early = registry.get("db").unwrap();
    let (sender, heard) = std::sync::mpsc::channel();
    let id = registry.on(Topic::StateChange, move |event| {
        sender.send(format!("{} {:?} {event}", event.policy(), event.key())).unwrap();
    });
    let _ = early.execute_blocking(|_| DOWN);
    let _ = registry.get_keyed("db", "eu").unwrap().execute_blocking(|_| DOWN);
    registry.off(id);
    early.reset();
    let _ = registry.get_keyed("db", "us").unwrap().execute_blocking(|_| DOWN);
    assert_eq!(
        heard.iter().collect::<Vec<_>>(),
        [
            "db None db: circuit breaker went from CLOSED to OPEN",
            "db Some(\"eu\") db[eu]: circuit breaker went from CLOSED to OPEN",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_every_keys_calls_and_refuses_new_keys() {
    let registry = Registry::new(config(FRAGILE));
    let permits = ["eu", "us"].map(|key| registry.get_keyed("db", key).unwrap().acquire().unwrap());
    assert!(!registry.drain(ms(100)).await);
    assert!(!registry.drain_blocking(ms(1)));
    assert!(registry.get_keyed("db", "new").unwrap().acquire().is_err());

    let drained = registry.drain(ms(100));
    drop(permits);
    assert!(drained.await && registry.drain_blocking(ms(1)));
}

#[test]
fn a_watched_file_is_reloaded_once_it_is_whole_and_valid() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("watched-{}.yaml", std::process::id()));
    let attempts = |count| format!("policies:\n  db:\n    retry:\n      maxAttempts: {count}\n");
    std::fs::write(&path, attempts(50)).unwrap();
    let registry = Registry::watch(&path).unwrap();
    let policy = registry.get("db").unwrap();
    let read = || policy.settings().retry.as_ref().unwrap().max_attempts;

    // The start of the old file is a valid config, in which 50 has become 5.
    std::fs::write(&path, attempts(5).trim_end()).unwrap();
    std::thread::sleep(ms(800));
    assert_eq!(read(), 50);

    std::fs::write(&path, attempts(7)).unwrap();
    let start = std::time::Instant::now();
    while read() == 50 && start.elapsed() < ms(30_000) {
        std::thread::sleep(ms(20));
    }
    assert_eq!(read(), 7);
    std::fs::remove_file(&path).unwrap();
    assert!(Registry::watch(&path).unwrap_err().to_string().contains("watched-"));
}
