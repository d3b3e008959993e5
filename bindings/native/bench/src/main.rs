//! Times tripline-native beside its peers, and prints Markdown. An argument keeps the rows whose name holds it.

mod keys;
mod layers;
mod memory;
mod tasks;
mod threads;

use std::time::Duration;

/// How long one measurement runs.
const SLICE: Duration = Duration::from_millis(40);
/// Contenders take turns, so that a noisy moment hurts them alike. Each is given its median.
const ROUNDS: usize = 9;

/// A library, and a way to measure one slice of it in nanoseconds a call.
struct Contender(&'static str, Box<dyn FnMut() -> f64>);

struct Table {
    filters: Vec<String>,
}

impl Table {
    fn wants(&self, case: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| case.contains(filter))
    }

    /// Compares the first contender, which is tripline or a floor under it, with the fastest of the rest.
    fn row(&self, case: &str, target: Option<f64>, contenders: impl FnOnce() -> Vec<Contender>) {
        if !self.wants(case) {
            return;
        }
        let mut runs: Vec<_> = contenders().into_iter().map(|contender| (contender, Vec::new())).collect();
        for _ in 0..ROUNDS {
            runs.iter_mut().for_each(|(Contender(_, measure), times)| times.push(measure()));
        }
        let mut medians = runs.into_iter().map(|(Contender(name, _), mut times)| {
            times.sort_by(f64::total_cmp);
            (name, times[ROUNDS / 2])
        });
        let (_, ours) = medians.next().expect("tripline comes first");
        let (peer, theirs) = medians.min_by(|a, b| a.1.total_cmp(&b.1)).expect("a peer follows");
        let ratio = theirs / ours;
        let target = target.map_or(String::new(), |target| {
            format!("{target}x, {}", if ratio >= target { "met" } else { "**missed**" })
        });
        println!("| {case} | {ours:.0} | {peer} | {theirs:.0} | {ratio:.2}x | {target} |");
    }
}

fn main() {
    let table = Table { filters: std::env::args().skip(1).collect() };
    if let [command, library, count] = &table.filters[..]
        && command == keys::MEMORY_COMMAND
    {
        return keys::print_bytes_a_key(library, count.parse().expect("a number of keys"));
    }
    // First, while the allocator has no freed memory to hand out again.
    let footprint = table.wants("memory").then(memory::footprint);

    println!("| Rust | tripline, ns a call | Fastest peer | Peer, ns a call | Ratio | Target |");
    println!("|---|--:|---|--:|--:|---|");
    threads::rows(&table);
    keys::rows(&table);
    tasks::rows(&table);
    layers::rows(&table);
    let keys = table.wants("keyed limit, memory").then(keys::memory);
    for line in footprint.into_iter().chain(keys).chain(table.wants("soak").then(memory::soak)) {
        println!("\n{line}");
    }
}
