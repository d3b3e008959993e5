//! The `tripline` command.

mod check;
mod envoy;
mod schema;
mod simulate;
mod source;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Works with tripline, Resilience4j and Hystrix config files.
#[derive(Parser)]
#[command(name = "tripline", version)]
enum Command {
    /// Says what each policy of a config file does, and what in the file deserves a look.
    Check(check::Args),
    /// Writes the Envoy configuration that applies a config file.
    Envoy(envoy::Args),
    /// Plays an outage against a config file's policies.
    Simulate(simulate::Args),
    /// Prints the JSON Schema of a config file, for editors.
    Schema,
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Check(args) => check::run(args),
        Command::Envoy(args) => envoy::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Schema => schema::run(),
    };
    // A reader such as `head` has seen all that it wanted.
    let is_unread = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        Err(error) if !error.downcast_ref().is_some_and(is_unread) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
