//! The host's side of `share_state`, on paused time. Real servers are in the workspace's tests/e2e/fleet.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisFuture, Value};
use tripline_native::config::Config;
use tripline_native::redis::{Connection, Options, share_state};
use tripline_native::settings::{Bulkhead, LimitScope, RateLimiter};
use tripline_native::{Counter, Preset, Registry, Settings, State};

/// A store that shows these summaries in turn, or with none never answers, and keeps what it is sent.
#[derive(Clone, Default)]
struct Store {
    summaries: &'static [&'static str],
    answers: usize,
    received: Arc<Mutex<String>>,
}

impl ConnectionLike for Store {
    fn req_packed_command<'a>(&'a mut self, _: &'a Cmd) -> RedisFuture<'a, Value> {
        unreachable!("every command is sent in a pipeline")
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        all: &'a Pipeline,
        _: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.received.lock().unwrap().push_str(&String::from_utf8_lossy(&all.get_packed_pipeline()));
        self.answers += 1;
        match self.answers.checked_rem(self.summaries.len()).map(|turn| self.summaries[turn]) {
            Some(summary) => Box::pin(async move { Ok(vec![Value::BulkString(summary.into()); count]) }),
            None => Box::pin(std::future::pending()),
        }
    }

    fn get_db(&self) -> i64 {
        0
    }
}

fn registry() -> Registry {
    Registry::new(Config::from_settings([("api", Preset::Standard.into())]).unwrap())
}

#[tokio::test(start_paused = true)]
async fn policies_old_and_new_take_on_the_fleets_state() {
    let registry = registry();
    let old = registry.get("api").unwrap();
    let store = Store { summaries: &["tripline/1 n5 s1\napi v3\napi/eu v3\n"], ..Store::default() };
    share_state(&registry, store, Options::new()).unwrap().ready().await;
    assert_eq!(old.state(), State::Open);
    assert_eq!(registry.get_keyed("api", "eu").unwrap().state(), State::Open);
    assert_eq!(registry.get_keyed("api", "us").unwrap().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn stopping_posts_the_last_override_and_frees_the_registry() {
    let (registry, store) = (registry(), Store { summaries: &["tripline/1 n1 s1\n"], ..Store::default() });
    let fleet = share_state(&registry, store.clone(), Options::new()).unwrap();
    assert!(share_state(&registry, store.clone(), Options::new()).is_err());
    fleet.ready().await;
    assert!(fleet.override_for("api", None, State::Open, Duration::from_secs(9)).is_err());
    fleet.override_for("api", None, State::ForcedOpen, Duration::from_secs(9)).unwrap();
    fleet.stop().await;

    let received = store.received.lock().unwrap().clone();
    assert!(received.contains("override:api") && received.contains("DEL"), "{received}");
    assert!(share_state(&registry, store, Options::new()).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_store_that_never_answers_holds_up_nothing() {
    let registry = registry();
    let fleet = share_state(&registry, Store::default(), Options::new()).unwrap();
    fleet.ready().await;
    assert_eq!(fleet.status().connection, Connection::Disconnected);
    let answer = registry.get("api").unwrap().execute(|_| async { Ok::<_, std::io::Error>(7) }).await;
    assert_eq!(answer.unwrap(), 7);
    fleet.stop().await;
}

#[tokio::test(start_paused = true)]
async fn threads_keep_to_a_share_that_moves_under_them_and_no_count_is_lost() {
    const LIMIT: u32 = 400_000;
    let limiter = RateLimiter::new()
        .limit_for_period(LIMIT)
        .limit_refresh_period(Duration::from_secs(1 << 30))
        .timeout_duration(Duration::ZERO)
        .scope(LimitScope::Fleet);
    let settings = Settings::new().rate_limiter(limiter).bulkhead(Bulkhead::new().max_concurrent_calls(4));
    let registry = Registry::new(Config::from_settings([("api", settings)]).unwrap());
    let summaries = &["tripline/1 n2 s1\n", "tripline/1 n3 s2\n", "tripline/1 n9 s3\n"];
    let fleet = share_state(&registry, Store { summaries, ..Store::default() }, Options::new()).unwrap();
    fleet.ready().await;

    let policy = registry.get("api").unwrap();
    let threads = [(); 3].map(|()| {
        let policy = policy.clone();
        let is_served = move |_: &u32| policy.execute_blocking(|_| Ok::<_, &str>(())).is_ok();
        std::thread::spawn(move || (0..LIMIT / 2).filter(is_served).count() as u64)
    });
    // Time is paused, so the rounds follow each other at once.
    while !threads.iter().all(std::thread::JoinHandle::is_finished) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let served: u64 = threads.into_iter().map(|thread| thread.join().unwrap()).sum();
    assert!((1..=u64::from(LIMIT / 2)).contains(&served), "{served}");
    assert_eq!(policy.counters()[Counter::SuccessfulAttempts], served);
    assert_eq!(policy.snapshot().available_concurrent_calls, Some(4));
}
