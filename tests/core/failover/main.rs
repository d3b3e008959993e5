//! Fail-over across several targets, on a simulated clock.

mod cooldown;
mod endings;
mod incidents;
mod rules;
#[path = "../engine/properties/seeded.rs"]
mod seeded;
mod unsafe_calls;
mod waiting;
mod world;
