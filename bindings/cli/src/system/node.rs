//! Input and output through Node, for the command in the npm package.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use js_sys::{Array, Object, Reflect};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(module = "node:fs")]
extern "C" {
    type Stats;
    #[wasm_bindgen(method, js_name = isFile)]
    fn is_file(this: &Stats) -> bool;
    #[wasm_bindgen(method, getter)]
    fn size(this: &Stats) -> f64;

    #[wasm_bindgen(catch, js_name = statSync)]
    fn stat(path: &str) -> Result<Stats, SystemError>;
    #[wasm_bindgen(catch, js_name = openSync)]
    fn open_descriptor(path: &str) -> Result<i32, SystemError>;
    #[wasm_bindgen(catch, js_name = readSync)]
    fn read_descriptor(descriptor: i32, buffer: &mut [u8]) -> Result<usize, SystemError>;
    #[wasm_bindgen(js_name = closeSync)]
    fn close_descriptor(descriptor: i32);
    #[wasm_bindgen(catch, js_name = realpathSync)]
    fn realpath(path: &str) -> Result<String, SystemError>;
    #[wasm_bindgen(catch, js_name = writeFileSync)]
    fn write_whole_file(path: &str, text: &str) -> Result<(), SystemError>;
}

#[wasm_bindgen]
extern "C" {
    type SystemError;
    #[wasm_bindgen(method, getter)]
    fn code(this: &SystemError) -> Option<String>;
    #[wasm_bindgen(method, getter)]
    fn message(this: &SystemError) -> String;

    type Stream;
    #[wasm_bindgen(method)]
    fn write(this: &Stream, text: &str);
    #[wasm_bindgen(method, getter, js_name = isTTY)]
    fn is_terminal(this: &Stream) -> Option<bool>;

    type Process;
    #[wasm_bindgen(thread_local_v2, js_name = process)]
    static PROCESS: Process;
    #[wasm_bindgen(method, getter)]
    fn argv(this: &Process) -> Vec<String>;
    #[wasm_bindgen(method, getter)]
    fn env(this: &Process) -> Object;
    #[wasm_bindgen(method, getter)]
    fn platform(this: &Process) -> String;
    #[wasm_bindgen(method, getter)]
    fn stdout(this: &Process) -> Stream;
    #[wasm_bindgen(method, getter)]
    fn stderr(this: &Process) -> Stream;
    #[wasm_bindgen(method, setter, js_name = exitCode)]
    fn set_exit_code(this: &Process, code: i32);
}

impl From<SystemError> for io::Error {
    fn from(error: SystemError) -> Self {
        let kind = match error.code().as_deref() {
            Some("ENOENT") => ErrorKind::NotFound,
            Some("ENOTDIR") => ErrorKind::NotADirectory,
            Some("ENAMETOOLONG") => ErrorKind::InvalidFilename,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error.message())
    }
}

pub fn arguments() -> Vec<OsString> {
    // In wasm, `Path` knows only `/` as a separator. Windows accepts both.
    let is_windows = PROCESS.with(Process::platform) == "win32";
    let portable = |text: String| if is_windows { text.replace('\\', "/") } else { text };
    PROCESS.with(Process::argv).into_iter().skip(1).map(portable).map(OsString::from).collect()
}

pub fn variables() -> Vec<(String, String)> {
    let env = PROCESS.with(Process::env);
    let names: Array = Object::keys(&env);
    let variable = |name: JsValue| Some((name.as_string()?, Reflect::get(&env, &name).ok()?.as_string()?));
    names.iter().filter_map(variable).collect()
}

pub struct File(i32);

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(read_descriptor(self.0, buffer)?)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        close_descriptor(self.0);
    }
}

pub fn open(path: &Path) -> io::Result<File> {
    Ok(File(open_descriptor(&path.to_string_lossy())?))
}

/// `None` for a pipe, a folder or a device.
pub fn file_size(path: &Path) -> io::Result<Option<u64>> {
    let stats = stat(&path.to_string_lossy())?;
    Ok(stats.is_file().then(|| stats.size() as u64))
}

pub fn real_path(path: &Path) -> Option<PathBuf> {
    realpath(&path.to_string_lossy()).ok().map(PathBuf::from)
}

pub fn write_file(path: &Path, text: &str) -> io::Result<()> {
    Ok(write_whole_file(&path.to_string_lossy(), text)?)
}

/// Node reports a failure later, as an event, which the launcher handles.
pub fn print(text: &str) -> io::Result<()> {
    PROCESS.with(Process::stdout).write(text);
    Ok(())
}

pub fn print_error(text: &str) {
    PROCESS.with(Process::stderr).write(text);
}

pub fn errors_go_to_terminal() -> bool {
    PROCESS.with(Process::stderr).is_terminal() == Some(true)
}

/// Node ends by itself, once its output is flushed.
pub fn exit(code: i32) {
    PROCESS.with(|process| process.set_exit_code(code));
}
