//! A rate limit for each key. Every call looks its key up, as a server does for each request.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::process::Command;
use std::time::{Duration, Instant};

use governor::Quota;
use tripline_native::config::Config;
use tripline_native::settings::RateLimiter;
use tripline_native::{Registry, Settings};

use crate::{Contender, SLICE, Table};

/// No key reaches it, so every call is admitted, and every key has a used limit to remember.
const LIMIT: u32 = 1_000_000_000;
const SIZES: [(&str, usize); 3] = [("1,000", 1_000), ("50,000", 50_000), ("1,000,000", 1_000_000)];
const BATCH: usize = 1_000;
/// A large prime stride visits every key, in an order that no prefetcher can follow.
const STRIDE: usize = 611_953;
/// With this first argument, the program measures one library's memory and prints the bytes for each key.
pub const MEMORY_COMMAND: &str = "--bytes-a-key";

fn registry() -> Registry {
    let limiter = RateLimiter::new()
        .limit_for_period(LIMIT)
        .limit_refresh_period(Duration::from_secs(3_600))
        .timeout_duration(Duration::ZERO);
    Registry::new(Config::from_settings([("api", Settings::new().rate_limiter(limiter))]).unwrap())
}

fn tripline() -> impl Fn(&String) -> bool + Sync {
    let registry = registry();
    move |key| {
        registry.get_keyed("api", key).unwrap().execute_blocking(|_| Ok::<_, std::io::Error>(())).is_ok()
    }
}

/// It is given the hasher that tripline uses, which is quicker than its default.
fn governor() -> impl Fn(&String) -> bool + Sync {
    let quota = Quota::per_hour(NonZeroU32::new(LIMIT).unwrap());
    let limiter = governor::RateLimiter::dashmap_with_hasher(quota, foldhash::fast::RandomState::default());
    move |key| limiter.check_key(key).is_ok()
}

fn contender(
    name: &'static str,
    call: impl Fn(&String) -> bool + Sync + 'static,
    count: usize,
    threads: usize,
) -> Contender {
    // In the order of the calls, so that reading a key costs no cache miss. A server has just parsed it.
    let keys: Vec<_> = (0..count).map(|n| format!("tenant-{}", n * STRIDE % count)).collect();
    assert!((0..count).all(|n| call(&format!("tenant-{n}"))));
    let mut places: Vec<_> = (0..threads).map(|thread| thread * count / threads).collect();
    let measure = move || {
        let run = |place: &mut usize| {
            let (start, mut calls) = (Instant::now(), 0);
            while start.elapsed() < SLICE {
                for _ in 0..BATCH {
                    *place = if *place + 1 == count { 0 } else { *place + 1 };
                    assert!(call(black_box(&keys[*place])), "{name}");
                }
                calls += BATCH;
            }
            calls as f64 / start.elapsed().as_nanos() as f64
        };
        let rate: f64 = std::thread::scope(|scope| {
            let spawn = |&(mut place): &usize| scope.spawn(move || (run(&mut place), place));
            let running: Vec<_> = places.iter().map(spawn).collect();
            let results = running.into_iter().map(|thread| thread.join().unwrap());
            let (rates, ends): (Vec<f64>, _) = results.unzip();
            places = ends;
            rates.iter().sum()
        });
        threads as f64 / rate
    };
    Contender(name, Box::new(measure))
}

pub fn rows(table: &Table) {
    for (label, count) in SIZES {
        for threads in [1, 2] {
            table.row(&format!("keyed limit, {label} keys, threads: {threads}"), Some(1.0), || {
                vec![
                    contender("tripline", tripline(), count, threads),
                    contender("governor", governor(), count, threads),
                ]
            });
        }
    }
}

/// Each library is measured in a process of its own, which has no freed memory to hand out again.
pub fn memory() -> String {
    let lines = SIZES.map(|(label, count)| {
        let [ours, theirs] = ["tripline", "governor"].map(|library| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            let output = command.args([MEMORY_COMMAND, library, &count.to_string()]).output().unwrap();
            String::from_utf8(output.stdout).unwrap()
        });
        format!("Memory, {label} keys with a used limit: {ours} bytes a key; governor takes {theirs}.")
    });
    lines.join("\n")
}

/// Small limiters are measured many at a time, since memory is counted in pages.
pub fn print_bytes_a_key(library: &str, count: usize) {
    let make = |_| -> Box<dyn Fn(&String) -> bool> {
        if library == "tripline" { Box::new(tripline()) } else { Box::new(governor()) }
    };
    let limiters: Vec<_> = (0..100_000_usize.div_ceil(count)).map(make).collect();
    let before = crate::memory::resident();
    for call in &limiters {
        assert!((0..count).all(|n| call(&format!("tenant-{n}"))));
    }
    print!("{}", (crate::memory::resident() - before) / (count * limiters.len()));
}
