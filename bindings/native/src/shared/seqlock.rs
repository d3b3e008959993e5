//! The core's fast path, in a form that threads read without a lock.

use tripline::host::{FastPathLimits, FastRefusal};
use tripline::{ErrorCode, Nanos};

use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU64, fence};

/// What calls may do without asking the core.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FastPathSnapshot {
    Admit(FastPathLimits),
    Refuse(FastRefusal),
}

/// A [`FastPathSnapshot`] under a sequence lock, whose sequence is the tag in the reader's shard. A read may mix
/// two snapshots, so it counts only if the shard's word is unchanged afterwards.
#[derive(Default)]
#[repr(C)]
pub(super) struct SeqLock {
    /// 0 for the limits, or else one more than the index of the refusal's code.
    kind: AtomicU64,
    limits: [AtomicU64; FastPathLimits::WORDS],
    refuses_until: AtomicU64,
    opens_at: AtomicU64,
}

impl SeqLock {
    pub fn write(&self, snapshot: &FastPathSnapshot) {
        let set = |cell: &AtomicU64, word: u64| {
            if cell.load(Relaxed) != word {
                cell.store(word, Relaxed);
            }
        };
        // A reader that sees any new word must also see that its shard was closed.
        fence(Release);
        match snapshot {
            FastPathSnapshot::Admit(limits) => {
                set(&self.kind, 0);
                self.limits.iter().zip(limits.to_words()).for_each(|(cell, word)| set(cell, word));
            }
            FastPathSnapshot::Refuse(refusal) => {
                set(&self.kind, refusal.code as u64 + 1);
                set(&self.refuses_until, refusal.until.0);
                set(&self.opens_at, refusal.opens_at.0);
            }
        }
    }

    #[inline(always)]
    pub fn read(&self) -> FastPathSnapshot {
        let snapshot = match self.kind.load(Relaxed).checked_sub(1) {
            None => {
                let words = std::array::from_fn(|index| self.limits[index].load(Relaxed));
                FastPathSnapshot::Admit(FastPathLimits::from_words(words))
            }
            Some(code) => FastPathSnapshot::Refuse(FastRefusal {
                code: ErrorCode::ALL[code as usize],
                until: Nanos(self.refuses_until.load(Relaxed)),
                opens_at: Nanos(self.opens_at.load(Relaxed)),
            }),
        };
        fence(Acquire);
        snapshot
    }
}
