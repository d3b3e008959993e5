//! The host's side of `share_state`, on paused time. Real servers are in the workspace's tests/fleet.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisFuture, Value};
use tripline_native::config::Config;
use tripline_native::redis::{Connection, Options, share_state};
use tripline_native::{Preset, Registry, State};

/// A store that always holds this summary, or never answers, and keeps what it is sent.
#[derive(Clone, Default)]
struct Store {
    summary: Option<&'static str>,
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
        match self.summary {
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
    let store = Store { summary: Some("tripline/1 n5 s1\napi v3\napi/eu v3\n"), ..Store::default() };
    share_state(&registry, store, Options::new()).unwrap().ready().await;
    assert_eq!(old.state(), State::Open);
    assert_eq!(registry.get_keyed("api", "eu").unwrap().state(), State::Open);
    assert_eq!(registry.get_keyed("api", "us").unwrap().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn stopping_posts_the_last_override_and_frees_the_registry() {
    let (registry, store) = (registry(), Store { summary: Some("tripline/1 n1 s1\n"), ..Store::default() });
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
