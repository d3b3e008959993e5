//! A config with its environment and the files beside it. Lines of `===` part the input: first come the
//! variables, one to a line, then the main file, and then each file that is looked for.
#![no_main]

use std::io::ErrorKind;
use std::path::Path;

use libfuzzer_sys::fuzz_target;
use tripline::config::{Config, Environment, LoadError, quiet_time};
use tripline_fuzz::check_config;

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let mut sections = text.split("\n===\n");
    let lines = sections.next().unwrap().lines().filter_map(|line| line.split_once('='));
    let environment = Environment::new(lines.map(|(name, value)| (name.into(), value.into())), Vec::new());
    if let [loaded, edited, ..] = sections.clone().collect::<Vec<_>>()[..] {
        let _ = quiet_time(loaded, edited, false);
    }

    let next_file = |_: &Path| match sections.next() {
        None | Some("") => Err(ErrorKind::NotFound.into()),
        Some(file) => Ok(file.into()),
    };
    match Config::load_with(Path::new("application.yml"), &environment, next_file) {
        Ok(config) => check_config(Ok(config)),
        Err(LoadError::Invalid(_, error)) => check_config(Err(error)),
        Err(LoadError::Unreadable(..)) => {}
    }
});
