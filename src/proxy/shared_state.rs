//! The state that workers share, as bytes: the layout's number, the fields in postcard's format, and a checksum.

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::lease::Lease;
use crate::base::time::Nanos;
use crate::parts::SharedParts;
use crate::settings::{Settings, SettingsError, WindowType};

/// The version of the encoding. Hosts put it in an entry's name, so that two builds never fight over one.
// It must grow whenever a release changes a type inside `SharedState`.
pub const LAYOUT: u8 = 2;
/// The most that one policy's state takes.
pub const MAX_BYTES: usize = 4_096;

/// All but the window's history and the leases, with every number at its longest.
const FIXED_BYTES: usize = 1_024;
const MAX_WINDOW_CALLS: u32 = 10_000;
const MAX_WINDOW_SECONDS: u32 = 120;
/// A second's number, and four counts of up to 2^28 calls.
const BYTES_PER_SECOND: u32 = 21;

/// Which config the state is fitted to. After a reload, the old and the new one both live on for a while.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Claim {
    /// The fingerprint of that config's settings.
    pub settings: u64,
    /// A config that was loaded before this time is older.
    pub since: Nanos,
    /// A client's connection with this id or a lower one may belong to an older config.
    pub connection: u64,
}

impl Claim {
    /// The `settings` once the config that was in force is gone.
    pub const NOBODY: u64 = 0;
}

#[derive(Debug, Deserialize)]
pub(super) struct SharedState {
    pub claim: Claim,
    pub parts: SharedParts,
    pub leases: Vec<Lease>,
}

impl SharedState {
    /// Replaces `bytes` by the encoding of the state that has these fields.
    pub fn encode(claim: Claim, parts: &SharedParts, leases: &[Lease], bytes: &mut Vec<u8>) {
        bytes.clear();
        // Plain data always serialises into a vector.
        *bytes =
            postcard::to_extend(&(LAYOUT, claim, parts, leases), std::mem::take(bytes)).unwrap_or_default();
        bytes.extend(checksum(bytes).to_le_bytes());
    }

    /// The checksum finds accidents. The window is checked besides, since a wrong one could take a gigabyte.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (body, sum) = bytes.split_last_chunk()?;
        let [LAYOUT, fields @ ..] = body else { return None };
        if checksum(body) != u64::from_le_bytes(*sum) {
            return None;
        }
        let state: Self = postcard::from_bytes(fields).ok()?;
        state.parts.has_window_within(MAX_WINDOW_CALLS, MAX_WINDOW_SECONDS).then_some(state)
    }
}

fn checksum(bytes: &[u8]) -> u64 {
    SipHasher13::new().hash(bytes)
}

pub(super) fn fingerprint(settings: &Settings) -> u64 {
    checksum(&postcard::to_allocvec(&settings.to_value()).unwrap_or_default())
}

/// How many leases fit beside the rest of the state at its largest. A window that is too large is refused.
pub(super) fn room_for_leases(settings: &Settings) -> Result<usize, SettingsError> {
    let mut window_bytes = 0;
    if let Some(breaker) = &settings.circuit_breaker {
        let size = breaker.sliding_window_size;
        let (most, unit, bytes) = match breaker.sliding_window_type {
            WindowType::CountBased => (MAX_WINDOW_CALLS, "calls", size.div_ceil(4)),
            WindowType::TimeBased => (MAX_WINDOW_SECONDS, "seconds", size.saturating_mul(BYTES_PER_SECOND)),
        };
        if size > most {
            let problem = format!("got {size}, but at most {most} {unit} fit the 4 kB that workers share");
            return Err(SettingsError::new(problem).under("slidingWindowSize").under("circuitBreaker"));
        }
        window_bytes = bytes as usize;
    }
    Ok((MAX_BYTES - FIXED_BYTES - window_bytes) / Lease::MAX_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::call::{Call, CallOptions};
    use crate::engine::policy::Policy;
    use crate::parts::rate_limiter::Allowance;
    use crate::settings::{CircuitBreaker, LimitKind, LimitScope, RateLimiter};

    fn encoded(kind: WindowType, size: u32) -> Vec<u8> {
        let breaker = CircuitBreaker::new().sliding_window_type(kind).sliding_window_size(size);
        let settings = Settings::new().circuit_breaker(breaker).validate().unwrap();
        let mut bytes = Vec::new();
        let policy = Policy::new(settings, 7, Nanos::ZERO);
        SharedState::encode(Claim::default(), policy.shared_parts(), &[], &mut bytes);
        bytes
    }

    #[test]
    fn a_window_too_large_to_share_is_unreadable_whatever_its_checksum() {
        for (kind, most) in
            [(WindowType::CountBased, MAX_WINDOW_CALLS), (WindowType::TimeBased, MAX_WINDOW_SECONDS)]
        {
            assert!(SharedState::decode(&encoded(kind, most)).is_some());
            assert!(SharedState::decode(&encoded(kind, most + 1)).is_none());
        }
    }

    #[test]
    fn a_position_outside_its_window_is_unreadable_whatever_its_checksum() {
        const SIZE: u8 = 77;
        let is_readable = |position| {
            let mut bytes = encoded(WindowType::CountBased, SIZE.into());
            bytes.truncate(bytes.len() - size_of::<u64>());
            let after_size = bytes.iter().position(|byte| *byte == SIZE).unwrap() + 1;
            bytes[after_size] = position;
            bytes.extend(checksum(&bytes).to_le_bytes());
            SharedState::decode(&bytes).is_some()
        };
        assert!(is_readable(SIZE - 1) && !is_readable(SIZE));
    }

    #[test]
    fn no_damaged_number_in_a_limiters_state_makes_a_call_panic() {
        const LARGEST: &[u8] = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
        for (sliding, has_share) in [(false, false), (true, false), (false, true), (true, true)] {
            let limiter = RateLimiter::new().limit_for_period(2).sliding(sliding).scope(LimitScope::Fleet);
            let mut policy = Policy::new(
                Settings::new().rate_limiter(limiter.clone()).validate().unwrap(),
                7,
                Nanos::ZERO,
            );
            if has_share {
                let allowance =
                    Allowance { share: 1.0, obtainable: 1.0, valid_until: Nanos::NEVER, lapsed_share: 1.0 };
                policy.shared_parts_mut().limiters.share_limit(
                    LimitKind::Rate,
                    &limiter,
                    allowance,
                    None,
                    Nanos::ZERO,
                );
            }
            let call_at = |policy: &mut Policy, millis| {
                let now = Nanos::from_millis(millis);
                let _ = Call::new(policy, CallOptions::default(), now).poll(policy, now);
            };
            [0, 300, 400].into_iter().for_each(|millis| call_at(&mut policy, millis));

            let bytes = postcard::to_allocvec(&policy.shared_parts().limiters).unwrap();
            let numbers: Vec<_> = bytes.split_inclusive(|byte| *byte < 0x80).collect();
            let mut readable = 0;
            for (index, replacement) in
                (0..numbers.len()).flat_map(|index| [(index, &[0][..]), (index, LARGEST)])
            {
                let mut damaged = numbers.clone();
                damaged[index] = replacement;
                let Ok(limiters) = postcard::from_bytes(&damaged.concat()) else { continue };
                let mut policy = policy.clone();
                policy.shared_parts_mut().limiters = limiters;
                [500, 1_500].into_iter().for_each(|millis| call_at(&mut policy, millis));
                readable += 1;
            }
            assert!(readable > 20, "only {readable} damaged states were tried");
        }
    }
}
