//! What calls may do without asking, in a form that threads can read without a lock.

use tripline::http::Resend;
use tripline::{Barrier, ErrorCode, Nanos, Terms};

use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU64, fence};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Notice {
    Admit(Terms),
    Refuse(Barrier),
}

const REFUSES: u64 = 1;
const HAS_SLOTS: u64 = 2;
const COUNTS_CALLS: u64 = 4;
/// These two tell apart the three kinds of [`Resend`] that settings alone can give.
const IS_IDEMPOTENT: u64 = 8;
const IS_NOT_IDEMPOTENT: u64 = 16;
/// Above the flags is the breaker's generation, or the code of a refusal.
const FLAG_BITS: u32 = 5;

/// A [`Notice`], as the data of a sequence lock whose sequence is the tag of the reader's word. What is read
/// may be a mixture of two, so it counts only if that word is unchanged afterwards.
#[derive(Default)]
pub(crate) struct Posted([AtomicU64; 6]);

impl Posted {
    pub fn write(&self, notice: &Notice) {
        let flag = |flag: u64, is_set: bool| if is_set { flag } else { 0 };
        let (number, flags, times) = match *notice {
            Notice::Admit(terms) => (
                terms.generation.into(),
                flag(HAS_SLOTS, terms.has_slots)
                    | flag(COUNTS_CALLS, terms.counts_calls)
                    | flag(IS_IDEMPOTENT, terms.resend > Resend::Assumed)
                    | flag(IS_NOT_IDEMPOTENT, terms.resend < Resend::Assumed),
                [terms.until, terms.slow_after, terms.timeout, terms.total, terms.hedge_delay],
            ),
            Notice::Refuse(Barrier { code, until, opens_at }) => {
                (code as u64, REFUSES, [until, opens_at, Nanos::ZERO, Nanos::ZERO, Nanos::ZERO])
            }
        };
        let head = number << FLAG_BITS | flags;
        // A reader that sees any new number must also see that its word was shut.
        fence(Release);
        for (cell, number) in self.0.iter().zip([head].into_iter().chain(times.map(|time| time.0))) {
            if cell.load(Relaxed) != number {
                cell.store(number, Relaxed);
            }
        }
    }

    #[inline]
    pub fn read(&self) -> Notice {
        let [Nanos(head), until, second, timeout, total, hedge_delay] =
            self.0.each_ref().map(|cell| Nanos(cell.load(Relaxed)));
        fence(Acquire);
        if head & REFUSES == 0 {
            Notice::Admit(Terms {
                generation: (head >> FLAG_BITS) as u32,
                until,
                slow_after: second,
                timeout,
                total,
                hedge_delay,
                resend: match head & (IS_IDEMPOTENT | IS_NOT_IDEMPOTENT) {
                    0 => Resend::Assumed,
                    IS_IDEMPOTENT => Resend::Always,
                    _ => Resend::IfUnsent,
                },
                has_slots: head & HAS_SLOTS != 0,
                counts_calls: head & COUNTS_CALLS != 0,
            })
        } else {
            let code =
                ErrorCode::ALL.get((head >> FLAG_BITS) as usize).copied().unwrap_or(ErrorCode::Unknown);
            Notice::Refuse(Barrier { code, until, opens_at: second })
        }
    }
}
