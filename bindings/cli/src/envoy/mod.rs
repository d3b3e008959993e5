//! `tripline envoy`: a whole Envoy bootstrap for a config file and some routes.

mod bootstrap;
mod config;
mod route;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Write, stdout};
use std::net::SocketAddr;

use anyhow::{Context, ensure};
use tripline::{OneLine, proxy};

use crate::source::Source;
use route::{Route, WrittenRoute};

/// The arguments of `tripline envoy`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Where Envoy takes requests.
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where Envoy serves its admin pages, /stats/prometheus among them.
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9901")]
    admin: SocketAddr,
    /// Sends the paths that begin with PREFIX to a backend under a policy. Repeat it; the longest prefix
    /// wins. Write grpc://HOST:PORT for a backend that speaks HTTP/2, and leave out =POLICY for none.
    #[arg(long = "route", value_name = "PREFIX=POLICY@HOST:PORT", required = true)]
    routes: Vec<WrittenRoute>,
    /// The filter's file, as Envoy will find it.
    #[arg(long, value_name = "PATH", default_value = "tripline.wasm")]
    wasm: String,
}

/// Runs the subcommand.
pub fn run(args: Args) -> anyhow::Result<()> {
    ensure!(
        args.listen != args.admin || args.listen.port() == 0,
        "--listen and --admin are both {}",
        args.listen
    );
    let config = args.source.load()?;
    let (mut routes, mut prefixes) = (Vec::new(), BTreeSet::new());
    for written in &args.routes {
        let place = || format!("--route {}", written.prefix);
        ensure!(prefixes.insert(&written.prefix), "{} is given twice", place());
        let policy = written.policy.as_deref().map(|name| {
            let settings = config.get(name)?;
            proxy::check_fit(settings).map_err(|error| error.under(name))?;
            anyhow::Ok((name, settings))
        });
        routes.push(Route {
            written,
            policy: policy.transpose().with_context(place)?,
            cluster: format!("backend_{}", routes.len()),
        });
    }
    // Envoy takes the first route that matches.
    routes.sort_by_key(|route| std::cmp::Reverse(route.written.prefix.len()));

    config.notices().iter().for_each(|notice| eprintln!("note: {notice}"));
    let policies: BTreeMap<_, _> = routes.iter().filter_map(|route| route.policy).collect();
    for (name, settings) in policies {
        proxy::ignored_settings(settings).for_each(|text| eprintln!("note: {}: {text}", OneLine(name)));
    }
    // In one piece, since stdout would make a system call of every line.
    let text = format!("{:#}\n", bootstrap::bootstrap(&args, &routes)?);
    Ok(stdout().write_all(text.as_bytes())?)
}
