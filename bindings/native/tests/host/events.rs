//! Log lines and listeners.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use serde_json::json;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Metadata, Subscriber};
use tripline_native::{Event, State, Topic};

use crate::middleware::client;
use crate::upstream::refusing;
use crate::{DOWN, OK, Reply, manual, ms, poll_once};

/// Keeps the events of one thread. It is global, because tracing caches who listens across threads.
struct Log(std::thread::ThreadId, Arc<Mutex<Vec<String>>>);

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "tripline"
    }

    fn event(&self, event: &tracing::Event<'_>) {
        if std::thread::current().id() == self.0 {
            let mut line = event.metadata().level().to_string();
            event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
                "message" => write!(line, " {value:?}").unwrap(),
                name => write!(line, " {name}={value:?}").unwrap(),
            });
            self.1.lock().unwrap().push(line);
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn events_go_to_tracing_with_their_cause_on_one_line() {
    let lines = Arc::default();
    tracing::subscriber::set_global_default(Log(std::thread::current().id(), Arc::clone(&lines))).unwrap();
    let (policy, _) =
        manual(json!({ "retry": { "maxAttempts": 2 }, "circuitBreaker": { "consecutiveFailures": 2 } }));
    for _ in 0..2 {
        let _ = policy.execute_blocking(|_| Err::<(), _>("no\nroute"));
    }
    let expected = [
        r#"WARN test: attempt 1 failed, retry in 500ms (no\nroute) policy="test" event="retry" attempt=1 delay_ms=500"#,
        r#"WARN test: circuit breaker went from CLOSED to OPEN policy="test" event="stateChange" from="CLOSED" to="OPEN""#,
        r#"ERROR test: gave up after 2 attempts (no\nroute) policy="test" event="failure" attempt=2 elapsed_ms=500 code="SERVICE_UNAVAILABLE""#,
    ];
    assert_eq!(*lines.lock().unwrap(), expected);

    let (policy, _) = manual(json!({ "retry": { "maxAttempts": 1 } }));
    let _ = policy
        .execute_blocking(|_| Err::<(), _>(anyhow::anyhow!("no route").context("a").context("loading")));
    assert!(lines.lock().unwrap().last().unwrap().contains("(loading: no route)"));

    manual(json!({ "chaos": { "errorRate": 1 } }));
    assert!(lines.lock().unwrap().last().unwrap().starts_with("WARN test: chaos"));

    let (policy, clock) = manual(json!({ "timeLimiter": { "cancelRunningFuture": false } }));
    let mut call = Box::pin(policy.execute(|_| std::future::pending::<Reply>()));
    assert!(poll_once(call.as_mut()).is_pending());
    clock.advance(ms(1_000));
    assert!(poll_once(call.as_mut()).is_ready());
    assert!(lines.lock().unwrap().last().unwrap().contains("dropped despite cancelRunningFuture"));

    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let ((dead, _port), (policy, _)) = (refusing(), manual(json!({ "retry": { "maxAttempts": 1 } })));
        client(&policy).get(format!("{dead}?key=secret")).send().await.unwrap_err();
    });
    let line = lines.lock().unwrap().pop().unwrap();
    assert!(line.contains("refused") && !line.contains("secret"), "{line}");
}

#[test]
fn a_listener_hears_every_event_of_its_topic_until_it_is_removed() {
    let (policy, _) = manual(json!({ "circuitBreaker": {} }));
    policy.execute_blocking(|_| OK).unwrap();
    let (sender, heard) = std::sync::mpsc::channel();
    let id = policy.on(Topic::Success, move |event| sender.send(*event).unwrap());
    for reply in [OK, DOWN, OK] {
        let _ = policy.execute_blocking(|_| reply);
    }
    policy.off(id);
    policy.execute_blocking(|_| OK).unwrap();
    assert!(matches!(heard.iter().collect::<Vec<_>>()[..], [Event::Success { .. }, Event::Success { .. }]));
}

#[test]
fn the_id_of_another_policys_listener_removes_nothing() {
    let [(policy, _), (other, _)] = [(); 2].map(|()| manual(json!({})));
    let (sender, heard) = std::sync::mpsc::channel();
    policy.on(Topic::Success, move |event| sender.send(*event).unwrap());
    policy.off(other.on(Topic::Success, |_| {}));
    policy.execute_blocking(|_| OK).unwrap();
    assert_eq!(heard.try_iter().count(), 1);
}

#[test]
fn a_listener_may_use_the_policy_or_panic() {
    let (policy, _) = manual(json!({ "circuitBreaker": { "consecutiveFailures": 1 } }));
    let same = policy.clone();
    policy.on(Topic::StateChange, |_| panic!("in a listener"));
    policy.on(Topic::StateChange, move |_| same.reset());
    assert_eq!(policy.execute_blocking(|_| DOWN).unwrap_err().into_inner(), Some("down"));
    assert_eq!(policy.state(), State::Closed);
}
