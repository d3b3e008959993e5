//! The rate limiter and the cost limiter under calls that wait, leave and differ in priority.

mod cost;
mod priorities;
mod property;
mod service;
mod sliding;
mod sliding_edges;
mod waiting;
