//! Telling the time, and waking a future at a time that the core asked for.

#[cfg(feature = "tokio")]
mod alarms;
mod clock;
mod process_time;
mod timer;

pub(crate) use clock::Clock;
pub(crate) use timer::Timer;
