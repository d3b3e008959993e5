//! Builds, tests and packs tripline. Every path in this crate is relative to the checkout's root.

mod build;
mod shell;
mod suites;
mod tools;

use std::{env, path::Path, process::ExitCode};

use anyhow::{Context, Result, bail};

use crate::{
    build::{Effort, NPM_BIN},
    shell::{Run, cargo, command},
};

const USAGE: &str = "\
usage: cargo xtask COMMAND [--quick]

  demo                    run the main example against a flaky local upstream
  test [SUITE]            rust, wasm, js, loom, and each tests/hosts/SUITE/*.test.mjs
  e2e [SUITE]             each tests/e2e/SUITE/*.e2e.mjs: these need more programs
  lint                    rustfmt, clippy, Biome and tsc
  bench [NAME [ARG...]]   js, rust, envoy, cli, decisions and failover, beside their peers
  dist                    the npm tarball, the Envoy filter and the CLI, in target/dist
  build [npm|filter|cli]  build without testing
  tool NAME               fetch a program if it is missing, and print its path

--quick skips wasm-opt. Fetched programs are kept in ~/.cache/tripline, or in TRIPLINE_CACHE.";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    match dispatch(args.iter().map(String::as_str).collect()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(mut args: Vec<&str>) -> Result<()> {
    if args.first() == Some(&suites::WASM_RUNNER) {
        return wasm_bindgen_cli::wasm_bindgen_test_runner::run_cli_with_args(args);
    }
    let effort = if args.contains(&"--quick") { Effort::Quick } else { Effort::Optimised };
    args.retain(|arg| *arg != "--quick");
    enter_checkout()?;

    match args[..] {
        ["demo"] => {
            build::npm(effort)?;
            command("node").arg("examples/flight-search/demo.mjs").run()
        }
        ["test"] => suites::test(None, effort),
        ["test", suite] => suites::test(Some(suite), effort),
        ["e2e"] => suites::e2e(None, effort),
        ["e2e", suite] => suites::e2e(Some(suite), effort),
        ["lint"] => lint(),
        ["bench"] => suites::bench(None, &[]),
        ["bench", name, ref rest @ ..] => suites::bench(Some(name), rest),
        ["dist"] => build::dist(),
        ["build"] => build::artifacts(effort).map(drop),
        ["build", "npm"] => build::npm(effort),
        ["build", "filter"] => build::filter().map(print_path),
        ["build", "cli"] => build::cli("debug").map(print_path),
        ["tool", "wasm-cargo"] => tools::wasm_cargo().map(|cargo| print_path(cargo.get_program())),
        ["tool", name] => tools::find(name).map(print_path),
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("unknown command `{}`\n\n{USAGE}", args.join(" ")),
    }
}

fn enter_checkout() -> Result<()> {
    let here = env::current_dir()?;
    let root = here.ancestors().find(|folder| folder.join("xtask/Cargo.toml").exists());
    Ok(env::set_current_dir(root.context("run this inside a checkout of tripline")?)?)
}

fn print_path(path: impl AsRef<Path>) {
    println!("{}", path.as_ref().display());
}

fn lint() -> Result<()> {
    cargo("fmt --all --check").run()?;
    // tsc reads the generated engine's declarations.
    build::engine(Effort::Quick)?;
    command(format!("{NPM_BIN}/biome")).args(["check", "--error-on-warnings"]).run()?;
    command(format!("{NPM_BIN}/tsc")).run()?;
    cargo("clippy --workspace --all-targets --all-features -- -D warnings").run()?;
    tools::oldest_cargo()?.args(["check", "--package", "tripline-native", "--all-features"]).run()?;
    // These are workspaces of their own, which keeps their dependencies out of the project's lock file.
    for folder in ["bindings/native/bench", "fuzz"] {
        cargo(&format!("fmt --check --manifest-path {folder}/Cargo.toml")).run()?;
        cargo(&format!("clippy --manifest-path {folder}/Cargo.toml --all-targets -- -D warnings"))
            .env("CARGO_TARGET_DIR", shell::target("")?)
            .run()?;
    }
    Ok(())
}
