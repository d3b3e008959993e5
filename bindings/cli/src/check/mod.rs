//! `tripline check`: what a config file does, and which of its keys are ignored or in conflict.

mod chance;
mod words;

use std::fmt::{self, Write};

use tripline::config::Config;
use tripline::{OneLine, Settings};

use crate::source::Source;
use crate::system;

/// The arguments of `tripline check`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Print the effective settings and the notices as JSON.
    #[arg(long)]
    json: bool,
    /// Fail if there is any notice.
    #[arg(long)]
    strict: bool,
}

/// Runs the subcommand.
pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.source.load()?;
    let mut text = String::new();
    if args.json {
        writeln!(text, "{}", serde_json::to_string_pretty(&config.to_value())?)?;
    } else {
        report(&config, &mut text)?;
    }
    system::print(&text)?;
    anyhow::ensure!(
        !args.strict || config.notices().is_empty(),
        "there are notices, and --strict allows none"
    );
    Ok(())
}

fn report(config: &Config, out: &mut impl Write) -> fmt::Result {
    if !config.other_sources().is_empty() {
        writeln!(out, "Applied over the file")?;
        config.other_sources().iter().try_for_each(|source| writeln!(out, "  {}", OneLine(source)))?;
        writeln!(out)?;
    }
    for (name, settings) in config.policies() {
        writeln!(out, "{}", OneLine(name))?;
        describe(settings, out)?;
    }
    match config.undeclared() {
        Some(settings) => {
            writeln!(out, "Any other name")?;
            describe(settings, out)?;
        }
        None => writeln!(out, "Any other name is an error.\n")?,
    }
    match config.notices() {
        [] => writeln!(out, "No notices."),
        notices => {
            writeln!(out, "Notices")?;
            notices.iter().try_for_each(|notice| writeln!(out, "  {}\n    {}", notice.path, notice.message))
        }
    }
}

fn describe(settings: &Settings, out: &mut impl Write) -> fmt::Result {
    for (topic, sentences) in words::describe(settings) {
        for (index, sentence) in sentences.iter().enumerate() {
            writeln!(out, "  {:<11} {sentence}", if index == 0 { topic } else { "" })?;
        }
    }
    writeln!(out)
}
