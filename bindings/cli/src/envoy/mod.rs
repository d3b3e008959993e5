//! `tripline envoy`: the Envoy configuration that applies a config file.

mod bootstrap;
mod config;
mod manifests;
mod pieces;
mod route;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use anyhow::{Context, ensure};
use serde_json::json;
use tripline::config::Config;
use tripline::{OneLine, ValidSettings, proxy};

use crate::source::Source;
use crate::system;
use route::{Address, Route, WrittenRoute};

const BOOTSTRAP: &str = "For a bootstrap";
const KUBERNETES: &str = "For Istio and Envoy Gateway";

/// The arguments of `tripline envoy`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// What to write.
    #[arg(long, value_enum, default_value_t = Output::Bootstrap)]
    output: Output,
    /// The filter's file, as Envoy will find it. For Istio and Envoy Gateway, its URL.
    #[arg(long, value_name = "PATH", default_value = "tripline.wasm")]
    wasm: String,
    /// With --output blocks: adds a filter that keeps Envoy from matching a request's route again. Use it if a
    /// route matches on a header that an earlier filter changes.
    #[arg(long)]
    keep_route: bool,
    /// The Redis or Valkey through which the filter joins a fleet.
    #[arg(long, value_name = "HOST:PORT")]
    fleet: Option<Address>,
    /// The fleet's namespace.
    #[arg(long, value_name = "NAME", requires = "fleet")]
    fleet_namespace: Option<String>,

    /// Sends the paths that begin with PREFIX to a backend under a policy. Repeat it; the longest prefix
    /// wins. Write grpc://HOST:PORT for a backend that speaks HTTP/2, and leave out =POLICY for none.
    #[arg(long = "route", value_name = "PREFIX=POLICY@HOST:PORT", help_heading = BOOTSTRAP)]
    routes: Vec<WrittenRoute>,
    /// Where Envoy takes requests.
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080", help_heading = BOOTSTRAP)]
    listen: SocketAddr,
    /// Where Envoy serves its admin pages, /stats/prometheus among them.
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9901", help_heading = BOOTSTRAP)]
    admin: SocketAddr,

    /// The Kubernetes namespace.
    #[arg(long, value_name = "NAME", default_value = "default", help_heading = KUBERNETES)]
    namespace: String,
    /// The Gateway that gets the filter.
    #[arg(long, value_name = "NAME", help_heading = KUBERNETES)]
    gateway: Option<String>,
    /// The name of that Gateway's listener, for Envoy Gateway.
    #[arg(long, value_name = "NAME", default_value = "http", help_heading = KUBERNETES)]
    gateway_listener: String,
    /// A label of the workloads that get the filter, for Istio. Without one, the whole namespace gets it.
    #[arg(long = "label", value_name = "KEY=VALUE", help_heading = KUBERNETES)]
    labels: Vec<String>,
    /// Istio's version, on which its name for the filter depends.
    #[arg(long, value_name = "VERSION", default_value = "1.30", help_heading = KUBERNETES)]
    istio_version: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    /// A whole bootstrap with the routes of --route, as JSON.
    Bootstrap,
    /// Only the blocks to paste into a config of your own.
    Blocks,
    /// A WasmPlugin, with the EnvoyFilter that turns retries on.
    Istio,
    /// An EnvoyExtensionPolicy, with the EnvoyPatchPolicy that turns retries on.
    EnvoyGateway,
}

type Policies<'a> = BTreeMap<&'a str, &'a ValidSettings>;

/// Runs the subcommand.
pub fn run(args: Args) -> anyhow::Result<()> {
    ensure!(!args.keep_route || args.output == Output::Blocks, "--keep-route needs --output blocks");
    let config = args.source.load()?;
    config.notices().iter().for_each(|notice| system::note(format_args!("note: {notice}")));
    let text = match args.output {
        Output::Bootstrap => write_bootstrap(&args, &config)?,
        Output::Blocks => manifests::blocks(&args, &whole_config(&args, &config)?),
        Output::Istio => manifests::istio(&args, &whole_config(&args, &config)?)?,
        Output::EnvoyGateway => manifests::envoy_gateway(&args, &whole_config(&args, &config)?)?,
    };
    Ok(system::print(&text)?)
}

fn write_bootstrap(args: &Args, config: &Config) -> anyhow::Result<String> {
    ensure!(
        !args.routes.is_empty(),
        "a bootstrap needs a --route; for an Envoy that has its routes, use --output"
    );
    let is_same_address = args.listen == args.admin && args.listen.port() != 0;
    ensure!(!is_same_address, "--listen and --admin are both {}", args.listen);
    let mut routes = Vec::new();
    let mut prefixes = BTreeSet::new();
    for written in &args.routes {
        let place = || format!("--route {}", written.prefix);
        ensure!(prefixes.insert(&written.prefix), "{} is given twice", place());
        let policy = match written.policy.as_deref() {
            Some(name) => Some((name, config.get(name).with_context(place)?)),
            None => None,
        };
        routes.push(Route { written, policy, cluster: format!("backend_{}", routes.len()) });
    }
    // Envoy takes the first route that matches.
    routes.sort_by_key(|route| std::cmp::Reverse(route.written.prefix.len()));

    let policies: Policies<'_> = routes.iter().filter_map(|route| route.policy).collect();
    let filter_config = if policies.is_empty() { None } else { Some(filter_config(args, &policies)?) };
    Ok(format!("{:#}\n", bootstrap::bootstrap(args, &routes, filter_config.as_deref())))
}

/// The filter's config with every policy of the file.
fn whole_config(args: &Args, config: &Config) -> anyhow::Result<String> {
    ensure!(
        args.routes.is_empty(),
        "--route is only for a bootstrap; list a policy's routes in its proxy.match"
    );
    let defaults = config.undeclared().map(|settings| ("default", settings));
    filter_config(args, &config.policies().chain(defaults).collect())
}

fn filter_config(args: &Args, policies: &Policies<'_>) -> anyhow::Result<String> {
    for (name, settings) in policies {
        proxy::ignored_settings(settings)
            .for_each(|text| system::note(format_args!("note: {}: {text}", OneLine(name))));
    }
    let fleet = args.fleet.as_ref().map(|_| {
        let mut fleet = json!({ "cluster": pieces::FLEET_CLUSTER });
        if let Some(namespace) = &args.fleet_namespace {
            fleet["namespace"] = namespace.as_str().into();
        }
        fleet
    });
    config::config_text(policies, fleet)
}
