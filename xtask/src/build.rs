//! What is shipped: the npm package, the Envoy filter and the CLI.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::Result;

use crate::{
    shell::{Run, cargo, command, target, unless_fresh},
    tools::{WASM_TARGET, wasm_cargo},
};

pub const NPM_BIN: &str = "node_modules/.bin";
const GENERATED: &str = "bindings/js/generated";

/// Whether the engine must have been through wasm-opt, which takes longer than the rest of the build.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Quick,
    Optimised,
}

/// Builds everything, and returns the variables that tell a suite where it is. A variable that is
/// already set is left alone, and saves its build.
pub fn artifacts(effort: Effort) -> Result<Vec<(&'static str, PathBuf)>> {
    let builds: [(_, &dyn Fn() -> Result<PathBuf>); 3] = [
        ("TRIPLINE_TARBALL", &|| tarball(effort, &target("npm")?)),
        ("TRIPLINE_FILTER", &filter),
        ("TRIPLINE_CLI", &|| cli("debug")),
    ];
    builds
        .into_iter()
        .filter(|(variable, _)| env::var_os(variable).is_none())
        .map(|(variable, build)| Ok((variable, build()?)))
        .collect()
}

pub fn dist() -> Result<()> {
    let folder = target("dist")?;
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    tarball(Effort::Optimised, &folder)?;
    fs::copy(filter()?, folder.join("tripline.wasm"))?;
    fs::copy(cli("release")?, folder.join("tripline"))?;
    println!("{}", folder.display());
    Ok(())
}

/// The filter, without the `proxy_on_done` that the SDK exports. The filter does not need it, and Envoy would call
/// into the VM for it at the end of every request and try.
pub fn filter() -> Result<PathBuf> {
    let library = wasm_library("tripline-proxy-wasm", &[])?;
    let folder = target("filter")?;
    let filter = folder.join("tripline.wasm");
    unless_fresh(&folder, &[&library, Path::new(file!())], || {
        let mut module = walrus::Module::from_file(&library)?;
        module.exports.remove("proxy_on_done")?;
        fs::create_dir_all(&folder)?;
        module.emit_wasm_file(&filter)
    })?;
    Ok(filter)
}

/// `profile` is `debug` or `release`.
pub fn cli(profile: &str) -> Result<PathBuf> {
    cargo("build --package tripline-cli").args((profile == "release").then_some("--release")).run()?;
    target(&format!("{profile}/tripline"))
}

/// Fills dist/. A quick build leaves out the command, which only the package's own tests run.
pub fn npm(effort: Effort) -> Result<()> {
    engine(effort)?;
    let inputs = [
        GENERATED,
        "bindings/js/host",
        "pkg-templates",
        "xtask/npm",
        "package-lock.json",
        "tsconfig.json",
        "tsconfig.types.json",
    ];
    unless_fresh(Path::new("dist"), &inputs.map(Path::new), || {
        command("node").arg("xtask/npm/bundle.mjs").run()
    })?;
    if effort == Effort::Optimised { npm_command() } else { Ok(()) }
}

/// Fills dist/command/ with the CLI as wasm, its glue and its launcher.
fn npm_command() -> Result<()> {
    // Nothing downloads it to a browser, so it is built for a short compile and not for size.
    let quickly = ["--config=profile.wasm.lto='off'", "--config=profile.wasm.codegen-units=16"];
    let program = wasm_build(&["--package", "tripline-cli"], &quickly, "tripline")?;
    let launcher = Path::new("pkg-templates/npm/command.cjs");
    let folder = Path::new("dist/command");
    unless_fresh(folder, &[&program, launcher], || {
        let args = "wasm-bindgen --target nodejs --no-typescript --remove-name-section --out-dir";
        wasm_bindgen_cli::wasm_bindgen::run_cli_with_args(
            args.split(' ').map(Path::new).chain([folder, &program]),
        )?;
        // The glue is CommonJS, in a package of ES modules.
        fs::rename(folder.join("tripline.js"), folder.join("tripline.cjs"))?;
        fs::copy(launcher, folder.join("main.cjs"))?;
        Ok(())
    })
}

/// Fills bindings/js/generated/ with the wasm engine, its glue and the TypeScript that mirrors the core.
pub fn engine(effort: Effort) -> Result<()> {
    // As the `prepare` script, we run inside the install that we would otherwise start.
    if !env::var("npm_lifecycle_event").is_ok_and(|event| event == "prepare") || !Path::new(NPM_BIN).exists()
    {
        npm_install(Path::new("."), &["--ignore-scripts"])?;
    }
    // Browsers download the engine, so it is built as small as it can be. `s` would add 20 kB to gain 7% on queues.
    let library = wasm_library("tripline-js", &["--config=profile.wasm.opt-level='z'"])?;
    let generated = Path::new(GENERATED);
    let optimised = generated.join(".optimised");
    // This file is an input because it holds the flags.
    unless_fresh(generated, &[&library, Path::new(file!())], || {
        if generated.exists() {
            fs::remove_dir_all(generated)?;
        }
        let args = "wasm-bindgen --target web --omit-default-module-path --out-name engine --out-dir";
        let args = args.split(' ').map(Path::new).chain([generated, &library]);
        wasm_bindgen_cli::wasm_bindgen::run_cli_with_args(args)
    })?;
    command("node").arg("xtask/npm/generate.mjs").run()?;
    if effort == Effort::Optimised && !optimised.exists() {
        let engine = generated.join("engine_bg.wasm");
        command(format!("{NPM_BIN}/wasm-opt"))
            .arg(&engine)
            // A function compresses better by itself than inside its only caller.
            .args(["--one-caller-inline-max-function-size", "30"])
            // Functions of one module resemble each other, and compress better side by side.
            .args(["-Oz", "--reorder-functions-by-name", "--strip-producers", "-o"])
            .arg(&engine)
            .run()?;
        fs::write(optimised, "")?;
    }
    Ok(())
}

/// Installs a folder's locked npm packages, unless they are there.
pub fn npm_install(folder: &Path, args: &[&str]) -> Result<()> {
    unless_fresh(&folder.join("node_modules"), &[&folder.join("package-lock.json")], || {
        command("npm")
            .args(["ci", "--include=dev", "--loglevel=error"])
            .args(args)
            // Optimised, an addon such as SQLite takes minutes to compile.
            .envs([("CFLAGS", "-O0"), ("CXXFLAGS", "-O0")])
            .current_dir(folder)
            .run()
    })
}

fn tarball(effort: Effort, folder: &Path) -> Result<PathBuf> {
    npm(effort)?;
    npm_command()?;
    let staged = target("npm-package")?;
    command("node").arg("xtask/npm/stage.mjs").arg(&staged).run()?;
    fs::create_dir_all(folder)?;
    command("npm")
        .args(["pack", "--ignore-scripts", "--loglevel=error", "--pack-destination"])
        .arg(folder)
        .current_dir(staged)
        .stdout(Stdio::null())
        .run()?;
    Ok(folder.join(concat!("tripline-", env!("CARGO_PKG_VERSION"), ".tgz")))
}

fn wasm_library(package: &str, args: &[&str]) -> Result<PathBuf> {
    wasm_build(&["--lib", "--package", package], args, &package.replace('-', "_"))
}

/// Builds what `selection` picks, with `args` for cargo itself, and gives the wasm file called `name`.
fn wasm_build(selection: &[&str], args: &[&str], name: &str) -> Result<PathBuf> {
    // Panic messages name source files, and would carry the builder's home folder.
    let cargo_home =
        env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    let remap = cargo_home.map(|home| {
        let flag = format!("--remap-path-prefix={}=cargo", home.display());
        format!("--config=target.{WASM_TARGET}.rustflags=[{flag:?}]")
    });
    wasm_cargo()?
        .args(remap)
        .args(args)
        .args(["build", "--profile", "wasm", "--target", WASM_TARGET])
        .args(selection)
        .run()?;
    target(&format!("wasm/{WASM_TARGET}/wasm/{name}.wasm"))
}
