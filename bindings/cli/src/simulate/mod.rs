//! `tripline simulate`: the real core on a virtual clock, against a modelled upstream or recorded calls.

mod agenda;
mod charts;
mod figures;
mod host;
mod model;
mod page;
mod protection;
mod recorder;
mod replay;
mod scenario;
mod tables;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tripline::config::Config;
use tripline::settings::Preset;
use tripline::{Nanos, Settings, ValidSettings};

use crate::progress::Progress;
use crate::source::Source;
use crate::system;
use figures::{Incident, Report};
use model::Model;
use protection::Plan;
use recorder::Recorder;
use replay::Recording;
use scenario::Scenario;
pub use tables::grouped;

const FILE_HELP: &str = "A YAML, JSON or Java properties file [default: a policy for each preset]";
const TARGETS_NOTE: &str = "Each policy is a fail-over; its breaker is the first target's. With no protection, \
                            every call goes to the first target.";

/// The arguments of `tripline simulate`.
#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.required(false).help(FILE_HELP)))]
pub struct Args {
    #[command(flatten)]
    source: Option<Source>,
    /// A policy to compare with no protection. Repeat it for several [default: all in the file, and the
    /// standard preset]
    #[arg(long = "policy", value_name = "NAME")]
    policies: Vec<String>,
    /// outage, random-errors, hung-attempts, slow-down, overload, flapping, rate-limited, half-capacity,
    /// slow-tail, target-dead, target-hung, target-rate-limited, target-slow, or a scenario file.
    #[arg(long, value_name = "NAME|FILE", default_value = "outage")]
    scenario: String,
    /// Replays an access log of nginx, Envoy or an AWS load balancer, JSON lines, or a CSV file of calls.
    #[arg(long, value_name = "LOG", conflicts_with_all = ["scenario", "duration"])]
    replay: Option<PathBuf>,
    /// Replays only the calls to this upstream: a cluster, a target group, a host or an address.
    #[arg(long, value_name = "NAME", requires = "replay")]
    upstream: Option<String>,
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

impl Input {
    fn targets(&self) -> &[String] {
        match self {
            Self::Scenario(scenario) => &scenario.targets,
            Self::Recording(_) => &[],
        }
    }
}

/// Runs the subcommand.
pub fn run(args: Args) -> Result<()> {
    let config = match &args.source {
        Some(source) => source.load()?,
        None => Config::from_settings(
            Preset::ALL.iter().map(|preset| (preset.as_str(), Settings::from(*preset))),
        )?,
    };
    let (name, input) = match &args.replay {
        Some(path) => {
            let recording = Recording::read(path, args.upstream.as_deref())
                .with_context(|| path.display().to_string())?;
            for warning in &recording.warnings {
                system::note(format_args!("warning: {}: {warning}", path.display()));
            }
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
    if let Some(page) = args.html.as_deref().and_then(system::real_path) {
        let is_page = |input: &Path| system::real_path(input).is_some_and(|input| input == page);
        let is_config = args.source.as_ref().is_some_and(|source| is_page(&source.file));
        ensure!(!is_page(name) && !is_config, "--html would overwrite {}", page.display());
    }

    let name = name.file_name().unwrap_or_default().to_string_lossy();
    let report = compare(&name, &input, &plans(&args, &config, input.targets())?, args.seed)?;
    let text = if args.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    // The figures are printed even if the page cannot be written, and the other way round.
    let printed = system::print(&text);
    if let Some(path) = &args.html {
        system::write_file(path, &page::render(&report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(printed?)
}

/// The runs to make. The first has no protection.
fn plans(args: &Args, config: &Config, targets: &[String]) -> Result<Vec<Plan>> {
    let standard = Settings::from(Preset::Standard).validate()?;
    let mut policies = Vec::new();
    for name in &args.policies {
        policies.push((name.as_str(), config.get(name)?));
    }
    if args.policies.is_empty() {
        let is_target =
            |name: &str| name.rsplit_once('/').is_some_and(|(_, last)| targets.iter().any(|it| it == last));
        policies.extend(config.policies().filter(|(name, _)| !is_target(name)));
        if policies.is_empty() {
            policies.extend(config.undeclared().map(|settings| ("default", settings)));
        }
        ensure!(!policies.is_empty(), "the config declares no policy");
        if !policies.iter().any(|(_, settings)| **settings == standard) {
            policies.push(("preset: standard", &standard));
        }
    }

    let mut plans = vec![Plan { name: None, settings: Settings::new().validate()?, targets: Vec::new() }];
    for (name, settings) in policies {
        // As in a registry, a policy that is declared as `NAME/TARGET` replaces that target's settings.
        let of_target = |target: &String| -> Result<ValidSettings> {
            let own_name = format!("{name}/{target}");
            Ok(if config.declares(&own_name) { config.get(&own_name)? } else { settings }.clone())
        };
        let targets = targets.iter().map(of_target).collect::<Result<_>>()?;
        plans.push(Plan { name: Some(name.to_owned()), settings: settings.clone(), targets });
    }
    Ok(plans)
}

fn compare(name: &str, input: &Input, plans: &[Plan], seed: u64) -> Result<Report> {
    let (description, duration, gap, incident, scenario) = match input {
        Input::Scenario(it) => (it.description.clone(), it.duration, it.gap(), it.incident(), Some(it)),
        Input::Recording(it) => ("Recorded calls.".to_owned(), it.duration(), it.gap(), it.incident(), None),
    };
    let mut runs = Vec::new();
    let mut progress = Progress::new("simulating");
    for plan in plans {
        let mut recorder = Recorder::new(duration, gap, incident.clone(), input.targets().len());
        let on_progress = &mut |share| progress.show((runs.len() as f64 + share) / plans.len() as f64);
        match input {
            Input::Scenario(it) => host::play(Model::new(it, seed), plan, seed, &mut recorder, on_progress),
            Input::Recording(it) => host::play(it.replay(), plan, seed, &mut recorder, on_progress),
        }
        runs.push(recorder.into_run(plan.name.as_deref(), scenario));
    }
    let incident = incident
        .map(|span| Incident { start_ms: span.start.as_millis_f64(), end_ms: span.end.as_millis_f64() });
    let (notes, warnings) = match input {
        Input::Scenario(it) if it.targets.is_empty() => Default::default(),
        Input::Scenario(_) => (vec![TARGETS_NOTE.to_owned()], Vec::new()),
        Input::Recording(it) => (it.notes.clone(), it.warnings.clone()),
    };
    Ok(Report {
        scenario: name.to_owned(),
        description,
        notes,
        warnings,
        targets: input.targets().to_vec(),
        seed,
        duration_ms: duration.as_millis_f64(),
        incident,
        runs,
    })
}
