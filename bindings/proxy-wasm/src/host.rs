//! What Envoy offers the filter. Headers are read as bytes, since the SDK panics on any that are not UTF-8.

use std::time::UNIX_EPOCH;

use proxy_wasm::hostcalls;
use proxy_wasm::types::{LogLevel, MapType};
use tripline::http::Reply;
use tripline::proxy::Store;
use tripline::{Level, Nanos};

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

/// Answers the current request, and abandons any attempt that is under way.
pub fn reply(Reply { status, headers, body }: &Reply) {
    let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let _ = hostcalls::send_http_response((*status).into(), headers, Some(body.as_bytes()));
}

/// Aims the calls that follow at another context, and says whether it still exists.
pub fn switch_to(context: u32) -> bool {
    hostcalls::set_effective_context(context).is_ok()
}

pub fn resume_request() {
    let _ = hostcalls::resume_http_request();
}

/// The entry of Envoy's shared data that has this key.
pub struct SharedData(pub String);

impl Store for SharedData {
    type Version = u32;

    fn load(&mut self) -> (Vec<u8>, u32) {
        // A write without a version always wins. One with a version that no entry has can only create.
        const ABSENT: u32 = u32::MAX;
        let (bytes, version) = hostcalls::get_shared_data(&self.0).unwrap_or_default();
        (bytes.unwrap_or_default(), version.unwrap_or(ABSENT))
    }

    fn swap(&mut self, bytes: &[u8], version: u32) -> bool {
        hostcalls::set_shared_data(&self.0, Some(bytes), Some(version)).is_ok()
    }

    fn now(&mut self) -> Nanos {
        now()
    }
}
