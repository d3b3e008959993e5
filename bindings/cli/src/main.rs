//! The `tripline` command.

// These macros print nothing in wasm. All output goes through `system`.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod check;
mod envoy;
mod progress;
mod schema;
mod simulate;
mod source;
mod system;

use clap::Parser;

/// Explains the resilience policies in a config file, simulates outages against them, and writes Envoy
/// configuration. It reads the files of tripline, Resilience4j and Hystrix.
#[derive(Parser)]
#[command(name = "tripline", bin_name = "tripline", version)]
enum Command {
    /// Says what each policy of a config file does, and which of its keys are ignored or in conflict.
    Check(check::Args),
    /// Writes the Envoy configuration that applies a config file.
    Envoy(envoy::Args),
    /// Plays an outage against a config file's policies.
    Simulate(simulate::Args),
    /// Prints the JSON Schema of a config file, for editors.
    Schema,
}

fn main() {
    let result = match Command::try_parse_from(system::arguments()) {
        Ok(Command::Check(args)) => check::run(args),
        Ok(Command::Envoy(args)) => envoy::run(args),
        Ok(Command::Simulate(args)) => simulate::run(args),
        Ok(Command::Schema) => schema::run(),
        Err(mistake) if mistake.use_stderr() => {
            system::print_error(&mistake.to_string());
            return system::exit(mistake.exit_code());
        }
        Err(help) => system::print(&help.to_string()).map_err(Into::into),
    };
    if let Err(error) = result {
        system::note(format_args!("error: {error:#}"));
        system::exit(1);
    }
}
