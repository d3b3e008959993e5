//! One breaker and one rate limit across a fleet, on Redis or Valkey. No call ever waits for the store.
//!
//! Start with [`share_state`]. docs/fleet.md has an example and the guarantees.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use redis::Value;
use redis::aio::ConnectionLike;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tripline::fleet::{self, Command, Step};
pub use tripline::fleet::{Connection, Options, Status};
use tripline::{Level, LogLine, SettingsError, State};

use crate::Registry;

/// A registry's part in a fleet. Clones are cheap. Dropping it changes nothing: call [`stop`](Self::stop).
#[derive(Clone, Debug)]
pub struct Fleet(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    registry: Registry,
    /// Taken inside a policy's lock and never around one, so that a listener may use the fleet.
    core: Arc<Mutex<fleet::Fleet>>,
    leaving: Notify,
    /// Turns true once the instance is ready, and closes once it has left.
    progress: watch::Receiver<bool>,
}

fn lock(core: &Mutex<fleet::Fleet>) -> MutexGuard<'_, fleet::Fleet> {
    core.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the registry one instance of a fleet, from a task on the current tokio runtime.
///
/// Give it a connection that reconnects by itself: a `ConnectionManager` or a `ClusterConnection`.
///
/// # Panics
/// Outside a tokio runtime.
pub fn share_state(
    registry: &Registry,
    connection: impl ConnectionLike + Send + 'static,
    options: Options,
) -> Result<Fleet, SettingsError> {
    if registry.has_on_create() {
        return Err(SettingsError::new("the registry already shares its state"));
    }
    // Not the registry's seed: every instance may have been given the same one.
    let core = Arc::new(Mutex::new(fleet::Fleet::new(options, RandomState::new().hash_one(()))?));
    let hook = Arc::clone(&core);
    registry.set_on_create(Some(Box::new(move |name, key, policy, now| {
        lock(&hook).welcome(name, key, policy, now)
    })));

    let (is_ready, progress) = watch::channel(false);
    let inner = Arc::new(Inner { registry: registry.clone(), core, leaving: Notify::new(), progress });
    // Policies that exist must not go on with the whole of a fleet's limit until the task first runs.
    inner.visit();
    tokio::spawn(Arc::clone(&inner).run(connection, is_ready));
    Ok(Fleet(inner))
}

impl Fleet {
    /// Waits until the fleet's state has been read, or the store has failed to answer.
    pub async fn ready(&self) {
        let _ = self.0.progress.clone().wait_for(|is_ready| *is_ready).await;
    }

    /// The readings now.
    pub fn status(&self) -> Status {
        lock(&self.0.core).status()
    }

    /// As [`Policy::transition_to`](crate::Policy::transition_to), which reaches every instance too, but for
    /// a `duration` of your choosing.
    pub fn override_for(
        &self,
        name: &str,
        key: Option<&str>,
        state: State,
        duration: Duration,
    ) -> Result<(), SettingsError> {
        let Inner { registry, core, .. } = &*self.0;
        let policy = key.map_or_else(|| registry.get(name), |key| registry.get_keyed(name, key))?;
        policy
            .with_core(|policy, now| lock(core).override_for(name, key, policy, state, duration.into(), now))
    }

    /// Posts any manual transition, frees this instance's shares and leaves.
    pub async fn stop(&self) {
        lock(&self.0.core).leave();
        self.0.leaving.notify_one();
        let _ = self.0.progress.clone().wait_for(|_| false).await;
    }
}

impl Inner {
    async fn run(self: Arc<Self>, mut connection: impl ConnectionLike, is_ready: watch::Sender<bool>) {
        let patience = lock(&self.core).timeout().into();
        let mut answer: Result<Vec<String>, String> = Ok(Vec::new());
        loop {
            let step = match std::mem::replace(&mut answer, Ok(Vec::new())) {
                Ok(replies) => lock(&self.core).advance(Ok(replies), self.registry.now()),
                Err(cause) => lock(&self.core).advance(Err(&cause), self.registry.now()),
            };
            match step {
                Step::Visit => self.visit(),
                Step::Send(commands) => answer = exchange(&mut connection, &commands, patience).await,
                Step::Sleep(span) => _ = timeout(span.into(), self.leaving.notified()).await,
                Step::Log(line) => log(&line),
                Step::Ready => _ = is_ready.send_replace(true),
                Step::Done => return self.registry.set_on_create(None),
            }
        }
    }

    fn visit(&self) {
        for (key, policy) in self.registry.policies() {
            policy.with_core(|core, now| lock(&self.core).visit(policy.name(), key.as_deref(), core, now));
        }
    }
}

async fn exchange(
    connection: &mut impl ConnectionLike,
    commands: &[Command],
    patience: Duration,
) -> Result<Vec<String>, String> {
    let mut pipeline = redis::pipe();
    for (name, arguments) in commands.iter().filter_map(|command| command.split_first()) {
        pipeline.cmd(name).arg(arguments);
    }
    let reply = timeout(patience, pipeline.query_async(connection)).await.map_err(|_| "no reply in time")?;
    let mut replies = Vec::new();
    flatten(reply.map_err(|error| error.to_string())?, &mut replies);
    Ok(replies)
}

fn flatten(reply: Value, replies: &mut Vec<String>) {
    match reply {
        Value::Array(items) | Value::Set(items) => items.into_iter().for_each(|item| flatten(item, replies)),
        Value::BulkString(bytes) => replies.push(String::from_utf8_lossy(&bytes).into_owned()),
        other => replies.push(redis::from_redis_value(other).unwrap_or_default()),
    }
}

fn log(LogLine { level, text }: &LogLine) {
    match level {
        Level::Info => tracing::info!(target: "tripline", "{text}"),
        Level::Warn | Level::Error => tracing::warn!(target: "tripline", "{text}"),
    }
}
