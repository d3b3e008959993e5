//! What the cell holds, as bytes: the layout's number, the state in postcard's format, and a checksum.

use postcard::ser_flavors::Flavor;
use serde::Deserialize;

use super::lease::Lease;
use crate::engine::policy::Parts;
use crate::settings::{LimitScope, Settings, SettingsError, WindowType};

/// The version of the encoding. Hosts put it in the cell's name, so that two builds never fight over one.
// It must grow whenever a release changes a type inside `Image`.
pub const LAYOUT: u8 = 1;
/// The most that a cell holds.
pub const MAX_BYTES: usize = 4_096;

/// All but the window's history and the leases, with every number at its longest.
const FIXED_BYTES: usize = 384;
const MAX_WINDOW_CALLS: u32 = 10_000;
const MAX_WINDOW_SECONDS: u32 = 120;
/// A second's number, and four counts of up to 2^28 calls.
const BYTES_PER_SECOND: u32 = 21;

#[derive(Debug, Deserialize)]
pub(super) struct Image {
    /// The fingerprint of the settings that `parts` was last fitted to.
    pub fitted_to: u64,
    pub parts: Parts,
    pub leases: Vec<Lease>,
}

impl Image {
    /// Puts the image that has these fields in place of `bytes`.
    pub fn encode(fitted_to: u64, parts: &Parts, leases: &[Lease], bytes: &mut Vec<u8>) {
        bytes.clear();
        // Plain data always serialises into a vector.
        let _ = postcard::serialize_with_flavor(&(LAYOUT, fitted_to, parts, leases), Sink(bytes));
        bytes.extend(checksum(bytes).to_le_bytes());
    }

    /// The checksum finds accidents. The window is checked besides, since a wrong one could take a gigabyte.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (body, sum) = bytes.split_last_chunk()?;
        let [LAYOUT, state @ ..] = body else { return None };
        let image: Self =
            (checksum(body) == u64::from_le_bytes(*sum)).then(|| postcard::from_bytes(state).ok())??;
        image.parts.breaker.has_window_within(MAX_WINDOW_CALLS, MAX_WINDOW_SECONDS).then_some(image)
    }
}

/// Appends to a vector. In wasm a copy is a call to the engine, which a number's few bytes are not worth.
struct Sink<'a>(&'a mut Vec<u8>);

impl Flavor for Sink<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        const LONGEST_NUMBER: usize = 10;
        if bytes.len() > LONGEST_NUMBER {
            self.0.extend_from_slice(bytes);
            return Ok(());
        }
        bytes.iter().try_for_each(|byte| self.try_push(*byte))
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// As `==`, which in wasm takes a byte at a time.
pub(super) fn is_same(a: &[u8], b: &[u8]) -> bool {
    let ((a_words, a_rest), (b_words, b_rest)) = (a.as_chunks::<8>(), b.as_chunks());
    a.len() == b.len()
        && a_words.iter().zip(b_words).all(|(a, b)| u64::from_le_bytes(*a) == u64::from_le_bytes(*b))
        && a_rest == b_rest
}

/// FNV-1a's step on eight bytes at a time, with a rotation so that high bits reach low ones.
fn checksum(bytes: &[u8]) -> u64 {
    let step = |sum: u64, word: u64| (sum ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29);
    let (words, rest) = bytes.as_chunks();
    let sum = words.iter().fold(0xcbf2_9ce4_8422_2325, |sum, word| step(sum, u64::from_le_bytes(*word)));
    rest.iter().fold(sum, |sum, byte| step(sum, u64::from(*byte)))
}

pub(super) fn fingerprint(settings: &Settings) -> u64 {
    checksum(&postcard::to_allocvec(&settings.to_value()).unwrap_or_default())
}

/// Refuses settings that a cell cannot honour: a window that could outgrow it, or a limit for a whole fleet.
pub fn check_fit(settings: &Settings) -> Result<(), SettingsError> {
    room_for_leases(settings).map(drop)
}

/// Says which of the settings have no effect in a proxy, and why.
pub fn ignored_settings(settings: &Settings) -> impl Iterator<Item = &'static str> {
    let hedge = "hedge is ignored: Envoy runs one attempt at a time";
    let cancel = "timeLimiter.cancelRunningFuture: false is ignored: \
                  Envoy cancels the upstream request when it answers the client";
    let runs_on = settings.time_limiter.as_ref().is_some_and(|limiter| !limiter.cancel_running_future);
    settings.hedge.is_some().then_some(hedge).into_iter().chain(runs_on.then_some(cancel))
}

/// How many leases fit beside the rest of the state at its largest.
pub(super) fn room_for_leases(settings: &Settings) -> Result<usize, SettingsError> {
    if settings.rate_limiter.as_ref().is_some_and(|limiter| limiter.scope == LimitScope::Fleet) {
        let problem = "got fleet, but proxies share no state, so each would admit the whole limit; \
                       write one proxy's part of it with scope: instance";
        return Err(SettingsError::new(problem).under("scope").under("rateLimiter"));
    }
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
    use crate::base::time::Nanos;
    use crate::engine::policy::Policy;
    use crate::settings::CircuitBreaker;

    fn encoded(kind: WindowType, size: u32) -> Vec<u8> {
        let breaker = CircuitBreaker::new().sliding_window_type(kind).sliding_window_size(size);
        let settings = Settings::new().circuit_breaker(breaker).validate().unwrap();
        let mut bytes = Vec::new();
        Image::encode(0, &Policy::new(settings, 7, Nanos::ZERO).parts, &[], &mut bytes);
        bytes
    }

    #[test]
    fn a_window_too_large_for_a_cell_is_unreadable_whatever_its_checksum() {
        for (kind, most) in
            [(WindowType::CountBased, MAX_WINDOW_CALLS), (WindowType::TimeBased, MAX_WINDOW_SECONDS)]
        {
            assert!(Image::decode(&encoded(kind, most)).is_some());
            assert!(Image::decode(&encoded(kind, most + 1)).is_none());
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
            Image::decode(&bytes).is_some()
        };
        assert!(is_readable(SIZE - 1) && !is_readable(SIZE));
    }
}
