//! One instance of a fleet, steered through its standard input. The fleet's end-to-end tests run it.
//!
//! `fleet_instance single|cluster REDIS_URL NAMESPACE CONFIG` calls the policy `upstream`, and prints a line
//! of JSON when it is ready and after each of these commands:
//!
//! - `load RATE ok|fail`: makes so many calls a second from now on
//! - `force SECONDS`, `reset`: a manual override, and its release
//! - `status`

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use tripline_native::config::{Config, Environment};
use tripline_native::redis::{Options, share_state};
use tripline_native::{Policy, Registry, State};

/// What has happened since the last line was printed.
#[derive(Default)]
struct Log {
    /// When each admitted call started, in milliseconds since the Unix epoch.
    starts: Vec<u128>,
    /// How long each call took, in microseconds.
    micros: Vec<u128>,
    errors: u64,
}

async fn load(policy: Policy, log: Arc<Mutex<Log>>, rate: f64, succeeds: bool) {
    let (began, mut made) = (Instant::now(), 0.0);
    loop {
        while made < began.elapsed().as_secs_f64() * rate {
            made += 1.0;
            let asked = Instant::now();
            let work = |_| async {
                log.lock()
                    .unwrap()
                    .starts
                    .extend(SystemTime::UNIX_EPOCH.elapsed().map(|time| time.as_millis()));
                if succeeds { Ok(()) } else { Err(std::io::Error::other("the upstream is down")) }
            };
            let result = policy.execute(work).await;
            let mut log = log.lock().unwrap();
            log.micros.push(asked.elapsed().as_micros());
            log.errors += u64::from(result.is_err());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, kind, url, namespace, config] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: fleet_instance single|cluster REDIS_URL NAMESPACE CONFIG".into());
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let _entered = runtime.enter();

    let registry = Registry::new(Config::read(&serde_json::from_str(config)?, &Environment::default())?);
    let options = Options::new().namespace(namespace.clone());
    let fleet = if kind == "cluster" {
        let client = redis::cluster::ClusterClient::new([url.as_str()])?;
        share_state(&registry, runtime.block_on(client.get_async_connection())?, options)?
    } else {
        let client = redis::Client::open(url.as_str())?;
        share_state(&registry, client.get_connection_manager_lazy(Default::default())?, options)?
    };
    runtime.block_on(fleet.ready());

    let (policy, log) = (registry.get("upstream")?, Arc::new(Mutex::new(Log::default())));
    let mut calling = None;
    for line in std::iter::once(Ok("status".into())).chain(std::io::stdin().lines()) {
        match line?.split(' ').collect::<Vec<_>>()[..] {
            ["load", rate, outcome] => {
                let task =
                    runtime.spawn(load(policy.clone(), Arc::clone(&log), rate.parse()?, outcome == "ok"));
                calling.replace(task).inspect(|previous| previous.abort());
            }
            ["force", seconds] => {
                fleet.override_for(
                    "upstream",
                    None,
                    State::ForcedOpen,
                    Duration::from_secs(seconds.parse()?),
                )?;
            }
            ["reset"] => policy.reset(),
            ["status"] => {}
            _ => return Err("unknown command".into()),
        }
        let Log { starts, micros, errors } = std::mem::take(&mut *log.lock().unwrap());
        let (state, fleet) = (policy.state().as_str(), fleet.status().to_value());
        println!(
            "{}",
            json!({ "state": state, "fleet": fleet, "starts": starts, "micros": micros, "errors": errors })
        );
    }
    runtime.block_on(fleet.stop());
    Ok(())
}
