//! How long a request's streamed body keeps its attempt waiting.

use parking_lot::Mutex;
use tripline::Nanos;
use tripline::host::Upload;

/// The body writes to it, on whichever task reads the body, and the call reads it.
#[derive(Default)]
pub(crate) struct UploadTimer(Mutex<Waits>);

#[derive(Default)]
struct Waits {
    /// The sum of the waits that have ended.
    ended: Nanos,
    since: Option<Nanos>,
    /// It stays true if the body is dropped during a wait, as by a timeout further in.
    is_waiting: bool,
    has_broken: bool,
}

impl UploadTimer {
    pub fn read(&self, now: Nanos) -> Upload {
        let Waits { ended, since, is_waiting, has_broken } = *self.0.lock();
        Upload { waited: ended + (now - since.unwrap_or(now)), is_waiting, has_broken }
    }
}

#[cfg(any(feature = "tower", feature = "reqwest"))]
impl UploadTimer {
    /// The body's source had nothing to give.
    pub fn note_wait(&self, clock: &crate::time::Clock) {
        let mut waits = self.0.lock();
        waits.is_waiting = true;
        waits.since.get_or_insert_with(|| clock.now());
    }

    /// The body's source gave a frame, an error or its end.
    pub fn note_frame(&self, is_error: bool, clock: &crate::time::Clock) {
        self.stop(clock);
        let mut waits = self.0.lock();
        waits.is_waiting = false;
        waits.has_broken |= is_error;
    }

    pub fn stop(&self, clock: &crate::time::Clock) {
        let mut waits = self.0.lock();
        if let Some(since) = waits.since.take() {
            waits.ended += clock.now() - since;
        }
    }
}
