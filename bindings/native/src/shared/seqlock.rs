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
pub(super) struct SeqLock {
    /// 0 for limits, or else one more than the index of a refusal's code.
    kind: AtomicU64,
    words: [AtomicU64; FastPathLimits::WORDS],
}

impl SeqLock {
    pub fn write(&self, snapshot: &FastPathSnapshot) {
        let mut words = [0; FastPathLimits::WORDS];
        let mut kind = 0;
        match snapshot {
            FastPathSnapshot::Admit(limits) => words = limits.to_words(),
            FastPathSnapshot::Refuse(refusal) => {
                kind = refusal.code as u64 + 1;
                words[0] = refusal.until.0;
                words[1] = refusal.opens_at.0;
            }
        }
        // A reader that sees any new word must also see that its shard was closed.
        fence(Release);
        for (cell, word) in self.words.iter().zip(words).chain([(&self.kind, kind)]) {
            if cell.load(Relaxed) != word {
                cell.store(word, Relaxed);
            }
        }
    }

    #[inline(always)]
    pub fn read(&self) -> FastPathSnapshot {
        let kind = self.kind.load(Relaxed) as usize;
        let words = std::array::from_fn(|index| self.words[index].load(Relaxed));
        fence(Acquire);
        match kind.checked_sub(1) {
            None => FastPathSnapshot::Admit(FastPathLimits::from_words(words)),
            Some(code) => FastPathSnapshot::Refuse(FastRefusal {
                code: ErrorCode::ALL[code],
                until: Nanos(words[0]),
                opens_at: Nanos(words[1]),
            }),
        }
    }
}
