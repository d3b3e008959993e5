//! The results of a simulation, as `--json` prints them. A figure that does not apply is `null`.

use serde::{Serialize, Serializer};
use tripline::State;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub scenario: String,
    pub description: String,
    /// How a replayed file was read.
    pub notes: Vec<String>,
    /// What was left out of a replayed file, or assumed about it.
    pub warnings: Vec<String>,
    /// The names of a fail-over's targets. Empty if there is one upstream.
    pub targets: Vec<String>,
    pub seed: u64,
    pub duration_ms: f64,
    pub incident: Option<Incident>,
    /// The first has no protection.
    pub runs: Vec<Run>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Incident {
    pub start_ms: f64,
    pub end_ms: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub policy: Option<String>,
    pub overall: Figures,
    pub incident: Option<Figures>,
    /// From the incident's start.
    pub time_to_open_ms: Option<f64>,
    /// From the incident's end.
    pub time_to_recover_ms: Option<f64>,
    pub openings: u64,
    /// In the incident, or in the whole run if there is none.
    pub attempts_by_target: Vec<u64>,
    /// Empty if there is no breaker.
    pub states: Vec<StateChange>,
    pub timeline: Vec<Point>,
}

impl Run {
    pub fn name(&self) -> &str {
        self.policy.as_deref().unwrap_or("no protection")
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub calls: u64,
    pub succeeded: u64,
    pub refused: u64,
    pub failed: u64,
    pub success_rate: Option<f64>,
    /// Of the calls that succeeded, waits included. Quick refusals would flatter it.
    pub latency_ms: Option<Percentiles>,
    /// Of the other calls.
    pub failure_latency_ms: Option<Percentiles>,
    pub attempts: u64,
    /// Attempts for each call.
    pub load: Option<f64>,
    /// The upstream's 429s.
    pub throttled: u64,
    pub capacity_used: Option<f64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StateChange {
    pub at_ms: f64,
    #[serde(serialize_with = "as_word")]
    pub state: State,
}

fn as_word<S: Serializer>(state: &State, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(state.as_str())
}

/// One step of a timeline. Its counts are per second.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    pub at_ms: f64,
    pub succeeded: f64,
    pub refused: f64,
    pub failed: f64,
    pub attempts: f64,
    pub capacity: Option<f64>,
    pub latency_ms: Option<Percentiles>,
    /// The bulkhead's.
    pub limit: Option<u32>,
}
