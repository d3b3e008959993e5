//! Running programs, listing files and skipping work that is already done.

use std::{
    env,
    ffi::OsStr,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// A command without the variables that `cargo run` set to describe xtask. Some build scripts watch
/// those, and would run again whenever the user's own cargo and ours took turns.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    command
}

/// The user's cargo, with arguments separated by spaces.
pub fn cargo(args: &str) -> Command {
    let mut cargo = command("cargo");
    cargo.args(args.split(' '));
    cargo
}

pub trait Run {
    /// Runs to the end, and fails unless the program succeeded.
    fn run(&mut self) -> Result<()>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let program = self.get_program().display().to_string();
        let status = self.status().with_context(|| format!("`{program}` is needed, but did not start"))?;
        let args: Vec<_> = self.get_args().map(OsStr::to_string_lossy).collect();
        ensure!(status.success(), "`{program} {}` failed with {status}", args.join(" "));
        Ok(())
    }
}

/// A path inside cargo's target folder.
pub fn target(path: &str) -> Result<PathBuf> {
    let folder = env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    Ok(env::current_dir()?.join(folder).join(path))
}

/// What a folder holds, sorted. A file or a missing folder holds nothing.
pub fn children(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Runs `work` unless `output` was made from the same files and folders. The record is kept inside
/// `output`, so that deleting the one forgets the other.
pub fn unless_fresh(output: &Path, inputs: &[&Path], work: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut hasher = DefaultHasher::new();
    for input in inputs {
        hash_contents(input, &mut hasher)?;
    }
    let digest = hasher.finish().to_string();
    let stamp = output.join(".inputs");
    if fs::read_to_string(&stamp).is_ok_and(|recorded| recorded == digest) {
        return Ok(());
    }
    if stamp.exists() {
        fs::remove_file(&stamp)?;
    }
    work()?;
    fs::create_dir_all(output)?;
    Ok(fs::write(stamp, digest)?)
}

fn hash_contents(path: &Path, hasher: &mut DefaultHasher) -> Result<()> {
    path.file_name().hash(hasher);
    if path.is_dir() {
        return children(path).iter().try_for_each(|child| hash_contents(child, hasher));
    }
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))?.hash(hasher);
    Ok(())
}
