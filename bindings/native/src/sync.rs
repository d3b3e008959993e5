//! The primitives that threads share. Under `--cfg tripline_loom` they are loom's, so that it can check them.

use std::time::Duration;

#[cfg(not(tripline_loom))]
pub(crate) use {
    parking_lot::{Mutex, MutexGuard},
    std::{sync::atomic, thread},
};

#[cfg(tripline_loom)]
pub(crate) use loom::{
    sync::{Mutex, MutexGuard, atomic},
    thread,
};

#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cfg(not(tripline_loom))]
    return mutex.lock();
    #[cfg(tripline_loom)]
    return mutex.lock().unwrap();
}

/// Blocks this thread until it is unparked, for at most `patience`, or less: parking may end spuriously.
#[cfg_attr(tripline_loom, allow(unused_variables))]
pub(crate) fn park(patience: Duration) {
    #[cfg(not(tripline_loom))]
    thread::park_timeout(patience);
    #[cfg(tripline_loom)]
    thread::park();
}

/// Which shard a thread uses.
#[cfg(not(tripline_loom))]
pub(crate) mod shard_index {
    use std::cell::Cell;
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicUsize, Ordering};

    /// Every shard costs 128 bytes a policy, and a swap whenever the core is asked.
    const MOST: usize = 16;

    static TAKEN: AtomicUsize = AtomicUsize::new(0);

    thread_local! {
        static INDEX: Cell<usize> = Cell::new(TAKEN.fetch_add(1, Ordering::Relaxed));
    }

    /// How many shards a policy has: a power of two.
    pub fn count() -> usize {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        CORES.next_power_of_two().min(MOST)
    }

    #[inline]
    pub fn current() -> usize {
        INDEX.get()
    }

    /// Takes the next shard after a collision, so that busy threads end up on shards of their own.
    pub fn move_on() {
        INDEX.set(INDEX.get().wrapping_add(1));
    }
}

/// Two shards, and indexes that are the same in every run of a model.
#[cfg(tripline_loom)]
pub(crate) mod shard_index {
    use std::cell::Cell;

    loom::lazy_static! {
        static ref TAKEN: std::sync::atomic::AtomicUsize = 0.into();
    }

    loom::thread_local! {
        static INDEX: Cell<usize> = Cell::new(TAKEN.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
    }

    pub fn count() -> usize {
        2
    }

    pub fn current() -> usize {
        INDEX.with(Cell::get)
    }

    pub fn move_on() {
        INDEX.with(|shard_index| shard_index.set(shard_index.get() + 1));
    }
}
