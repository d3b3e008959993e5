//! `tripline check`.

use crate::source::Source;

/// The arguments of `tripline check`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
}

/// Runs the subcommand.
pub fn run(args: Args) -> anyhow::Result<()> {
    anyhow::bail!("cannot read {} yet", args.source.file.display())
}
