//! `tripline simulate`, run as a user runs it.

mod lessons;
mod replay;
mod reports;

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::NamedTempFile;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const POLICIES: &str = "examples/tuning/policies.yaml";

fn file(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(".txt").unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

fn name(path: &impl AsRef<Path>) -> &str {
    path.as_ref().to_str().unwrap()
}

fn simulate(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_tripline"))
        .current_dir(ROOT)
        .arg("simulate")
        .args(args)
        .output()
        .unwrap()
}

#[track_caller]
fn printed(args: &[&str]) -> String {
    let output = simulate(args);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn report(args: &[&str]) -> Value {
    serde_json::from_str(&printed(&[args, &["--json"]].concat())).unwrap()
}

#[track_caller]
fn assert_refused(args: &[&str], cause: &str) {
    let output = simulate(args);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && message.contains(cause),
        "wanted \"{cause}\", got \"{message}\""
    );
}

/// The number at a path such as `incident/load`.
#[track_caller]
fn figure(run: &Value, path: &str) -> f64 {
    run.pointer(&format!("/{path}")).and_then(Value::as_f64).unwrap_or_else(|| panic!("no number at {path}"))
}
