//! `tripline simulate`: the real core on a virtual clock, against a modelled upstream or recorded calls.

mod agenda;
mod charts;
mod figures;
mod host;
mod model;
mod page;
mod recorder;
mod replay;
mod scenario;
mod tables;

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tripline::{Nanos, Settings, ValidSettings};

use crate::source::Source;
use figures::{Incident, Report};
use model::Model;
use recorder::Recorder;
use replay::Recording;
use scenario::Scenario;

/// The arguments of `tripline simulate`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// A policy to compare with no protection. Repeat it for several [default: all in the file]
    #[arg(long = "policy", value_name = "NAME")]
    policies: Vec<String>,
    /// outage, slow-down, overload, flapping, rate-limited, half-capacity, slow-tail, or a scenario file.
    #[arg(long, value_name = "NAME|FILE", default_value = "outage")]
    scenario: String,
    /// Replays a CSV file of calls, with the columns time, latency and status.
    #[arg(long, value_name = "CSV", conflicts_with_all = ["scenario", "duration"])]
    replay: Option<PathBuf>,
    /// Runs the scenario for this long, such as 10m, in place of its own duration.
    #[arg(long, value_parser = |text: &str| scenario::duration(&text.into()))]
    duration: Option<Nanos>,
    /// The same seed gives the same run.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Prints the figures and timelines as JSON.
    #[arg(long)]
    json: bool,
    /// Writes the timelines to one self-contained page.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// Where the calls and their answers come from.
enum Input {
    Scenario(Scenario),
    Recording(Recording),
}

/// Runs the subcommand.
pub fn run(args: Args) -> Result<()> {
    let config = args.source.load()?;
    let mut policies = Vec::new();
    for name in &args.policies {
        policies.push((name.as_str(), config.get(name)?));
    }
    if policies.is_empty() {
        policies.extend(config.policies());
    }
    if policies.is_empty() {
        policies.extend(config.undeclared().map(|settings| ("default", settings)));
    }
    ensure!(!policies.is_empty(), "{} declares no policy", args.source.file.display());

    let (name, input) = match &args.replay {
        Some(path) => {
            let recording = Recording::read(path).with_context(|| path.display().to_string())?;
            (path.as_path(), Input::Recording(recording))
        }
        None => {
            let mut scenario = Scenario::find(&args.scenario)?;
            if let Some(duration) = args.duration {
                scenario.set_duration(duration);
            }
            (Path::new(&args.scenario), Input::Scenario(scenario))
        }
    };
    if let Some(page) = args.html.as_ref().and_then(|page| page.canonicalize().ok()) {
        let is_page = |input: &Path| input.canonicalize().is_ok_and(|input| input == page);
        ensure!(!is_page(name) && !is_page(&args.source.file), "--html would overwrite {}", page.display());
    }

    let name = name.file_name().unwrap_or_default().to_string_lossy();
    let report = compare(&name, &input, &policies, args.seed)?;
    let text = if args.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    // The figures are printed even if the page cannot be written, and the other way round.
    let printed = io::stdout().write_all(text.as_bytes());
    if let Some(path) = &args.html {
        fs::write(path, page::render(&report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(printed?)
}

fn compare(name: &str, input: &Input, policies: &[(&str, &ValidSettings)], seed: u64) -> Result<Report> {
    let (description, duration, gap, incident, scenario) = match input {
        Input::Scenario(it) => (it.description.clone(), it.duration, it.gap(), it.incident(), Some(it)),
        Input::Recording(it) => (it.description.clone(), it.duration(), it.gap(), it.incident(), None),
    };
    let unprotected = Settings::new().validate()?;
    let named = policies.iter().map(|&(name, settings)| (Some(name), settings));
    let (mut runs, mut progress) = (Vec::new(), Progress::new());
    for (policy, settings) in [(None, &unprotected)].into_iter().chain(named) {
        let mut recorder = Recorder::new(duration, gap, incident.clone());
        let on_progress =
            &mut |share| progress.show((runs.len() as f64 + share) / (policies.len() + 1) as f64);
        match input {
            Input::Scenario(it) => {
                host::play(Model::new(it, seed), settings, seed, &mut recorder, on_progress)
            }
            Input::Recording(it) => host::play(it.replay(), settings, seed, &mut recorder, on_progress),
        }
        runs.push(recorder.into_run(policy, scenario));
    }
    let incident = incident
        .map(|span| Incident { start_ms: span.start.as_millis_f64(), end_ms: span.end.as_millis_f64() });
    Ok(Report {
        scenario: name.to_owned(),
        description,
        seed,
        duration_ms: duration.as_millis_f64(),
        incident,
        runs,
    })
}

/// Tells of a long run on standard error: in one line on a terminal, and in a line now and then in a log.
struct Progress {
    next_at: Instant,
    has_line: bool,
}

impl Progress {
    fn new() -> Self {
        Self { next_at: Instant::now() + Duration::from_secs(1), has_line: false }
    }

    fn show(&mut self, share: f64) {
        if Instant::now() >= self.next_at {
            self.has_line = io::stderr().is_terminal();
            let (ending, pause) = if self.has_line { ('\r', 100) } else { ('\n', 5_000) };
            eprint!("simulating: {:3.0}%{ending}", share * 100.0);
            self.next_at = Instant::now() + Duration::from_millis(pause);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.has_line {
            eprint!("{:16}\r", "");
        }
    }
}
