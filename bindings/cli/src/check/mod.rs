//! `tripline check`.

use crate::source::Source;

/// The arguments of `tripline check`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Print the effective settings and the notices as JSON.
    #[arg(long)]
    json: bool,
}

/// Runs the subcommand.
pub fn run(args: Args) -> anyhow::Result<()> {
    println!("{}", serde_json::to_string_pretty(&args.source.load()?.to_value())?);
    Ok(())
}
