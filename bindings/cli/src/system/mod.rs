//! All of the command's input and output. The npm package runs the command as wasm, where std has none.

#[cfg(not(target_arch = "wasm32"))]
mod native;
#[cfg(target_arch = "wasm32")]
mod node;

use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;

#[cfg(not(target_arch = "wasm32"))]
pub use native::*;
#[cfg(target_arch = "wasm32")]
pub use node::*;
use tripline::MAX_BYTES;

/// Reads a config or a scenario. It stops one byte past the limit, which is enough for the parser to refuse it.
pub fn read_config(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Writes a line to standard error.
pub fn note(line: impl Display) {
    print_error(&format!("{line}\n"));
}
