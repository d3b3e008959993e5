//! The memory that a proxy's workers share.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::time::Nanos;

/// Named entries of bytes with compare-and-swap, and a clock. An entry can never be deleted.
pub trait Store {
    /// An entry's bytes, empty if it was never written, and the version that a swap must name.
    fn load(&mut self, name: &str) -> (Vec<u8>, u32);
    /// Writes an entry unless it has changed since `version`, and says whether it did.
    fn swap(&mut self, name: &str, bytes: &[u8], version: u32) -> bool;
    /// A monotonic clock that all workers share.
    fn now(&mut self) -> Nanos;
    /// When this worker's latest late timer was due, and until when it had not fired.
    fn latest_stall(&self) -> (Nanos, Nanos);
}

/// Changes a small value in an entry, which starts as the default. `change` may run several times.
pub fn change_entry<V, T>(store: &mut impl Store, name: &str, mut change: impl FnMut(&mut V) -> T) -> T
where
    V: Serialize + DeserializeOwned + Default,
{
    loop {
        let (old_bytes, version) = store.load(name);
        let mut value = postcard::from_bytes(&old_bytes).unwrap_or_default();
        let result = change(&mut value);
        let bytes = postcard::to_allocvec(&value).unwrap_or_default();
        if bytes == old_bytes || store.swap(name, &bytes, version) {
            return result;
        }
    }
}
