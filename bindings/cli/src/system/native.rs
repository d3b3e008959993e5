//! Input and output through the operating system.

use std::ffi::OsString;
use std::fs;
pub use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

pub fn arguments() -> Vec<OsString> {
    std::env::args_os().collect()
}

pub fn variables() -> Vec<(String, String)> {
    let lossy = |text: OsString| text.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect()
}

pub fn open(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// `None` for a pipe, a folder or a device.
pub fn file_size(path: &Path) -> io::Result<Option<u64>> {
    path.metadata().map(|metadata| metadata.is_file().then_some(metadata.len()))
}

pub fn real_path(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}

pub fn write_file(path: &Path, text: &str) -> io::Result<()> {
    fs::write(path, text)
}

/// Writes to standard output. It is no error if a reader such as `head` has seen enough.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn print_error(text: &str) {
    // There is nowhere left to report a failure of standard error.
    _ = io::stderr().write_all(text.as_bytes());
}

pub fn errors_go_to_terminal() -> bool {
    io::stderr().is_terminal()
}

pub fn exit(code: i32) {
    std::process::exit(code)
}
