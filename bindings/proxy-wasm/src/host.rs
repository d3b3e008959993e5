//! What Envoy offers the filter. Headers are read as bytes, since the SDK panics on any that are not UTF-8.

use std::time::UNIX_EPOCH;

use proxy_wasm::hostcalls;
use proxy_wasm::types::{LogLevel, MapType};
use tripline::proxy::{Store, change_entry};
use tripline::{Level, Nanos};

use crate::timers;

// proxy-wasm itself has only a wall clock and no randomness.
#[allow(unsafe_code)]
#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn clock_time_get(clock: u32, precision: u64, nanos: &mut u64) -> u32;
    fn random_get(bytes: *mut u8, len: usize) -> u32;
}

pub fn now() -> Nanos {
    const MONOTONIC: u32 = 1;
    let mut nanos = 0;
    clock_time_get(MONOTONIC, 0, &mut nanos);
    Nanos(nanos)
}

#[allow(unsafe_code)]
pub fn random() -> u64 {
    let mut bytes = [0; 8];
    // SAFETY: the host writes no more than the length that it is given.
    unsafe { random_get(bytes.as_mut_ptr(), bytes.len()) };
    u64::from_le_bytes(bytes)
}

pub fn wall_millis() -> i64 {
    let since_epoch = hostcalls::get_current_time().ok().and_then(|now| now.duration_since(UNIX_EPOCH).ok());
    since_epoch.map_or(0, |time| time.as_millis() as i64)
}

pub fn memory_bytes() -> u64 {
    #[cfg(target_arch = "wasm32")]
    let pages = std::arch::wasm32::memory_size::<0>() as u64;
    #[cfg(not(target_arch = "wasm32"))]
    let pages = 0;
    pages * 65_536
}

pub fn log(level: Level, text: &str) {
    let level = match level {
        Level::Info => LogLevel::Info,
        Level::Warn => LogLevel::Warn,
        Level::Error => LogLevel::Error,
    };
    let _ = hostcalls::log(level, text);
}

pub fn property(path: &[&str]) -> Option<Vec<u8>> {
    hostcalls::get_property(path.to_vec()).ok().flatten().filter(|value| !value.is_empty())
}

/// Empty if there is none.
pub fn text_property(path: &[&str]) -> String {
    String::from_utf8_lossy(&property(path).unwrap_or_default()).into_owned()
}

/// Sets the current request's filter state `wasm.NAME`.
pub fn set_filter_state(name: &str, value: &[u8]) {
    let _ = hostcalls::set_property(vec![name], Some(value));
}

pub fn integer_property(path: &[&str]) -> Option<u64> {
    Some(u64::from_le_bytes(property(path)?.try_into().ok()?))
}

/// The first value of a header. A map can be read only in its own callback.
pub fn header(map: MapType, name: &str) -> Option<Vec<u8>> {
    hostcalls::get_map_value_bytes(map, name).ok().flatten()
}

pub fn number_header<T: std::str::FromStr>(map: MapType, name: &str) -> Option<T> {
    str::from_utf8(&header(map, name)?).ok()?.parse().ok()
}

/// All the values of a response header, joined by commas. The property costs more, so it is asked second.
pub fn joined_response_header(name: &str) -> Option<Vec<u8>> {
    header(MapType::HttpResponseHeaders, name).and_then(|_| property(&["response", "headers", name]))
}

pub fn set_header(map: MapType, name: &str, value: Option<&str>) {
    let _ = hostcalls::set_map_value(map, name, value);
}

/// Aims the calls that follow at another context, and says whether it still exists.
pub fn switch_to(context: u32) -> bool {
    hostcalls::set_effective_context(context).is_ok()
}

pub fn resume_request() {
    let _ = hostcalls::resume_http_request();
}

/// Envoy's shared data.
pub struct SharedData;

impl Store for SharedData {
    fn load(&mut self, name: &str) -> (Vec<u8>, u32) {
        // A write without a version always wins. One with a version that no entry has can only create.
        const ABSENT: u32 = u32::MAX;
        let (bytes, version) = hostcalls::get_shared_data(name).unwrap_or_default();
        (bytes.unwrap_or_default(), version.unwrap_or(ABSENT))
    }

    fn swap(&mut self, name: &str, bytes: &[u8], version: u32) -> bool {
        hostcalls::set_shared_data(name, Some(bytes), Some(version)).is_ok()
    }

    fn now(&mut self) -> Nanos {
        let now = now();
        timers::note_time(now);
        now
    }

    fn latest_stall(&self) -> (Nanos, Nanos) {
        timers::latest_stall()
    }
}

/// Whether this is the first time that any worker has come across `what`.
pub fn is_first_time(what: &str) -> bool {
    change_entry(&mut SharedData, &format!("tripline/once/{what}"), |has_been| {
        !std::mem::replace(has_been, true)
    })
}

/// Whether no worker has come across `what` in the last few seconds.
pub fn is_first_time_lately(what: &str) -> bool {
    const LATELY: Nanos = Nanos::from_secs(10);
    let now = now();
    change_entry(&mut SharedData, &format!("tripline/lately/{what}"), |until: &mut Nanos| {
        std::mem::replace(until, now + LATELY) <= now
    })
}

/// Whether any worker has asked [`is_first_time`] of `what`.
pub fn has_been(what: &str) -> bool {
    !SharedData.load(&format!("tripline/once/{what}")).0.is_empty()
}

/// Logs a warning, unless any worker has logged the same.
pub fn warn_once(text: &str) {
    if is_first_time(text) {
        log(Level::Warn, text);
    }
}

/// Says what this host lacks. On another proxy-wasm host the filter would load, match no request and protect nothing.
pub fn check(root: u32) -> Result<(), String> {
    let swaps = || {
        let (_, version) = SharedData.load("tripline/check");
        SharedData.swap("tripline/check", b"1", version);
        !SharedData.load("tripline/check").0.is_empty() && !SharedData.swap("tripline/check", b"1", version)
    };
    let lack = if property(&["xds", "node", "user_agent_name"]).is_none() {
        "Envoy's xds properties, which name a request's route and cluster"
    } else if now() == Nanos::ZERO {
        "a monotonic clock"
    } else if !swaps() {
        "shared data with compare-and-swap"
    } else if !switch_to(root) {
        "a way to resume a request from a timer"
    } else {
        return Ok(());
    };
    Err(format!("this proxy lacks {lack}; tripline needs Envoy 1.36 or later"))
}
