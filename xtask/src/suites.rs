//! Tests and benchmarks. Suites are found by their files' names, so adding one changes nothing here.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    build::{self, Effort},
    shell::{Run, cargo, children, command, target},
    tools::{self, WASM_TARGET},
};

/// The argument with which cargo calls xtask back to run a wasm test binary.
pub const WASM_RUNNER: &str = "wasm-bindgen-test-runner";

const E2E_TOOLS: &[&str] = &[
    "envoy",
    "node24",
    "prometheus",
    "promtool",
    "valkey-server",
    "postgres",
    "deno",
    "bun",
    "chromium",
    "nginx",
];

pub fn test(only: Option<&str>, effort: Effort) -> Result<()> {
    let folders = children("tests/hosts");
    check_name(
        only,
        ["rust", "wasm", "js", "loom"].into_iter().chain(folders.iter().map(|folder| name(folder))),
    )?;
    let wanted = |suite| only.is_none_or(|only| only == suite);

    if wanted("rust") {
        cargo("test --workspace --exclude xtask --all-features").run()?;
    }
    if wanted("wasm") {
        let runner = format!("target.{WASM_TARGET}.runner=[{:?}, {WASM_RUNNER:?}]", env::current_exe()?);
        tools::wasm_cargo()?
            .args([
                "test",
                "--package",
                "tripline",
                "--test",
                "engine",
                "--target",
                WASM_TARGET,
                "--config",
                &runner,
            ])
            .run()?;
    }
    if wanted("js") {
        build::npm(effort)?;
        node_test(&files(Path::new("bindings/js/test"), ".test.mjs"))?.run()?;
    }
    let folders: Vec<_> = folders.iter().filter(|folder| wanted(name(folder))).collect();
    if !folders.is_empty() {
        let files: Vec<_> = folders.iter().flat_map(|folder| files(folder, ".test.mjs")).collect();
        let environment = environment(&["envoy"], effort)?;
        let mut oldest = None;
        if wanted("envoy") {
            let mut node = node_test(&self::files(Path::new("tests/hosts/envoy"), ".test.mjs"))?;
            node.envs(environment.clone()).env("ENVOY", tools::find("oldest-envoy")?);
            // These tests mostly wait, so the two versions run side by side.
            oldest = Some(std::thread::spawn(move || node.output()));
        }
        let newest = node_test(&files)?.envs(environment).run();
        if let Some(Ok(output)) = oldest.map(std::thread::JoinHandle::join) {
            let output = output?;
            println!("On the oldest Envoy:\n{}", String::from_utf8_lossy(&output.stdout));
            ensure!(output.status.success(), "the filter's tests failed on the oldest Envoy");
        }
        newest?;
    }
    if wanted("loom") {
        cargo("test --package tripline-native --no-default-features --features tokio --test loom")
            .env("RUSTFLAGS", "--cfg tripline_loom")
            .env("CARGO_TARGET_DIR", target("loom")?)
            .run()?;
    }
    Ok(())
}

pub fn e2e(only: Option<&str>, effort: Effort) -> Result<()> {
    let mut folders = children("tests/e2e");
    check_name(only, folders.iter().map(|folder| name(folder)))?;
    folders.retain(|folder| only.is_none_or(|only| only == name(folder)));

    let environment = environment(E2E_TOOLS, effort)?;
    // Natively built packages belong to the example that needs them. They are slow to install, so a
    // single suite gets only the examples that it names.
    let sources = folders.iter().flat_map(children).filter_map(|file| fs::read_to_string(file).ok());
    let sources: String = sources.collect();
    for example in children("examples") {
        if example.join("package-lock.json").exists() && (only.is_none() || sources.contains(name(&example)))
        {
            build::npm_install(&example, &[])?;
        }
    }
    for folder in folders.iter().filter(|folder| folder.join("package-lock.json").exists()) {
        build::npm_install(folder, &["--ignore-scripts"])?;
    }
    let files: Vec<_> = folders.iter().flat_map(|folder| files(folder, ".e2e.mjs")).collect();
    node_test(&files)?.envs(environment).run()
}

pub fn bench(only: Option<&str>, args: &[&str]) -> Result<()> {
    let only = only.map(|name| if name == "envoy" { "proxy-wasm" } else { name });
    let mut bindings = children("bindings");
    bindings.retain(|binding| binding.join("bench/run.mjs").exists());
    check_name(only, bindings.iter().map(|binding| name(binding)).chain(["rust", "decisions", "failover"]))?;
    let wanted = |suite| only.is_none_or(|only| only == suite);

    for binding in bindings.iter().filter(|binding| wanted(name(binding))) {
        let mut node = command(tools::find("node24")?);
        if name(binding) == "js" {
            build::npm(Effort::Optimised)?;
        } else {
            node.envs(environment(&["envoy", "node24", "wrk", "nginx"], Effort::Optimised)?);
        }
        node.arg("--expose-gc").arg(binding.join("bench/run.mjs")).args(args).run()?;
    }
    for (suite, script) in [("decisions", "tests/arena/run.mjs"), ("failover", "tests/arena/failover.mjs")] {
        if wanted(suite) {
            // The time is simulated, so an optimised build would change no figure.
            build::npm(Effort::Quick)?;
            command(tools::find("node24")?).arg(script).args(args).run()?;
        }
    }
    if wanted("rust") {
        // A workspace of its own keeps the peers out of the project's lock file.
        cargo("run --release --manifest-path bindings/native/bench/Cargo.toml --")
            .env("CARGO_TARGET_DIR", target("")?)
            .args(args)
            .run()?;
    }
    Ok(())
}

/// The built artifacts and the tools, by variable and on PATH. A tool that cannot be had is reported
/// here, and fails only the tests that use it.
fn environment(tools: &[&str], effort: Effort) -> Result<Vec<(String, OsString)>> {
    let mut variables: Vec<(String, OsString)> =
        build::artifacts(effort)?.into_iter().map(|(name, path)| (name.into(), path.into())).collect();
    // The tools' folders come last, so that `node` stays the user's own.
    let mut search_path = tools::search_path();
    for tool in tools {
        match tools::find(tool) {
            Ok(path) => {
                search_path.extend(path.parent().map(Path::to_owned));
                variables.push((tools::variable(tool), path.into()));
            }
            Err(error) => eprintln!("xtask: {error:#}"),
        }
    }
    variables.push(("PATH".into(), env::join_paths(search_path)?));
    Ok(variables)
}

/// One file at a time, since many start servers and time them.
fn node_test(files: &[PathBuf]) -> Result<Command> {
    // Given no files, Node would run every script that it can find.
    ensure!(!files.is_empty(), "found no test files");
    let mut node = command("node");
    node.args([
        "--expose-gc",
        "--test",
        "--test-reporter=spec",
        "--test-concurrency=1",
        "--test-timeout=900000",
    ]);
    node.args(files);
    Ok(node)
}

fn files(folder: &Path, suffix: &str) -> Vec<PathBuf> {
    children(folder).into_iter().filter(|file| name(file).ends_with(suffix)).collect()
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

fn check_name<'a>(only: Option<&str>, known: impl Iterator<Item = &'a str>) -> Result<()> {
    let known: Vec<_> = known.collect();
    if let Some(name) = only {
        ensure!(known.contains(&name), "there is no suite `{name}`: choose from {}", known.join(", "));
    }
    Ok(())
}
