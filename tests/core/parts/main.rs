//! The parts that keep a policy from making an overload worse, each on its own.

mod adaptive;
mod budget;
mod earned_budget;
mod hedge;
#[allow(dead_code)]
#[path = "../engine/host.rs"]
mod host;
mod limiters;
mod outage;
mod overload;
mod pacing;
mod quota;
mod ramp_up;
mod self_tuning;
mod world;
