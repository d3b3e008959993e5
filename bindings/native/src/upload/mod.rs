//! A request's streamed body, and how long it keeps its attempt waiting.

#[cfg(any(feature = "tower", feature = "reqwest"))]
mod body;

#[cfg(any(feature = "tower", feature = "reqwest"))]
pub use body::RequestBody;
use parking_lot::Mutex;
use tripline::{Nanos, Upload};

/// The body writes to it, wherever that is read, and the call's flight reads it.
#[derive(Default)]
pub(crate) struct UploadTimer(Mutex<Waits>);

#[derive(Default)]
struct Waits {
    ended: Nanos,
    since: Option<Nanos>,
    /// It stays so if the body is dropped, as by a timeout further in.
    is_waiting: bool,
    has_broken: bool,
}

impl UploadTimer {
    pub fn read(&self, now: Nanos) -> Upload {
        let Waits { ended, since, is_waiting, has_broken } = *self.0.lock();
        Upload { waited: ended + (now - since.unwrap_or(now)), is_waiting, has_broken }
    }
}
