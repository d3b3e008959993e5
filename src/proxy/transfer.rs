//! The bodies of a request and its response. A filter sees bytes pass, but not which side holds them up.

use crate::base::time::Nanos;
use crate::engine::attempt::Upload;
use crate::engine::call::BodyWait;

/// Fewer bytes than this fit in any buffers, so they are never held up by a side that does not read.
const SMALLEST_BUFFERS: u64 = 128 << 10;

/// The request's body, on its way from the client.
#[derive(Clone, Copy, Debug)]
pub(super) struct RequestBody {
    bytes: u64,
    last_bytes_at: Nanos,
    has_ended: bool,
    /// Whether the client is known to have had more to send since `last_bytes_at`.
    is_blocked: bool,
}

impl RequestBody {
    pub fn new(has_body: bool) -> Self {
        Self { bytes: 0, last_bytes_at: Nanos::ZERO, has_ended: !has_body, is_blocked: false }
    }

    pub fn add(&mut self, bytes: u64, is_last: bool, now: Nanos) {
        if !self.has_ended {
            self.bytes = self.bytes.saturating_add(bytes);
            self.last_bytes_at = now;
            self.has_ended = is_last;
        }
    }

    /// The whole length, once it has passed.
    pub fn length(&self) -> Option<u64> {
        self.has_ended.then_some(self.bytes)
    }

    /// Whether it may be the upstream that holds the body up, by not reading it.
    pub fn may_be_blocked(&self) -> bool {
        !self.has_ended && self.bytes >= SMALLEST_BUFFERS / 4
    }

    pub fn note_blocked(&mut self) {
        self.is_blocked = true;
    }

    /// What an attempt that `started` then has waited for the client.
    pub fn as_upload(&self, started: Nanos, now: Nanos) -> Upload {
        let is_waiting = !self.has_ended && !self.is_blocked;
        let waited_until = if is_waiting { now } else { self.last_bytes_at };
        Upload { waited: waited_until - started, is_waiting, has_broken: false }
    }
}

/// The response's body, on its way to the client.
#[derive(Clone, Copy, Debug)]
pub(super) struct ResponseBody {
    bytes: u64,
    last_bytes_at: Nanos,
    /// Whether it may be silent for any time, whoever holds it up.
    is_spared: bool,
}

impl ResponseBody {
    pub fn new(is_spared: bool, now: Nanos) -> Self {
        Self { bytes: 0, last_bytes_at: now, is_spared }
    }

    pub fn add(&mut self, bytes: u64, now: Nanos) {
        self.bytes = self.bytes.saturating_add(bytes);
        self.last_bytes_at = now;
    }

    /// Who holds the body up, if the proxy buffers `buffer_bytes` for a client that does not read. A slow reader
    /// must never be cut off or blamed on the upstream, so in doubt it is the reader.
    pub fn wait(&self, buffer_bytes: u64) -> BodyWait {
        if self.is_spared || self.bytes < buffer_bytes.max(SMALLEST_BUFFERS) {
            BodyWait::Upstream(self.last_bytes_at)
        } else {
            BodyWait::Reader(self.last_bytes_at)
        }
    }
}
