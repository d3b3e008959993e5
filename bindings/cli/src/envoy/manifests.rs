//! What to add to an Envoy that exists: blocks to paste, or the resources of Istio or Envoy Gateway.

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};
use tripline::proxy::router::{KEEP_ROUTE_ROOT_ID, headers};

use super::Args;
use super::pieces::{fleet_cluster, long_waits, retry_policy, stats_tags};

/// From this version on, Istio turns a WasmPlugin into a TrafficExtension, and its filter has another name.
const ISTIO_WITH_TRAFFIC_EXTENSIONS: (u32, u32) = (1, 30);

pub fn blocks(args: &Args, config: &str) -> String {
    let tags: Vec<_> = stats_tags().iter().map(|tag| format!("- {tag}")).collect();
    let root_id = format!("root_id: {KEEP_ROUTE_ROOT_ID}");
    let values = [
        ("ROOT_ID", if args.keep_route { root_id } else { String::new() }),
        ("HEADER_FILTER", if args.keep_route { header_filter() } else { String::new() }),
        ("WASM", json!(args.wasm).to_string()),
        ("CONFIG", config.to_owned()),
        ("RETRY_POLICY", retry_policy().to_string()),
        ("STATS_TAGS", tags.join("\n")),
    ];
    render(args, include_str!("templates/blocks.yaml"), include_str!("templates/blocks-fleet.yaml"), &values)
}

/// The filter that sets the router's headers from filter state, which does not make Envoy match the route again.
fn header_filter() -> String {
    let mutation = |name| {
        let header = format!("{{ key: {name}, value: \"%FILTER_STATE(wasm.{name}:PLAIN)%\" }}");
        format!("\n      - append: {{ header: {header}, append_action: OVERWRITE_IF_EXISTS_OR_ADD }}")
    };
    let filter = include_str!("templates/header-filter.yaml").trim_end().to_owned();
    filter + &headers::ALL.map(mutation).concat()
}

pub fn istio(args: &Args, config: &str) -> anyhow::Result<String> {
    ensure_url(&args.wasm, &["oci://", "https://", "http://", "file://"])?;
    let mut labels = Map::new();
    for label in &args.labels {
        let (key, value) =
            label.split_once('=').with_context(|| format!("--label {label} must be KEY=VALUE"))?;
        labels.insert(key.to_owned(), value.into());
    }
    let context = if let Some(gateway) = &args.gateway {
        labels.insert("gateway.networking.k8s.io/gateway-name".into(), gateway.as_str().into());
        "GATEWAY"
    } else if labels.contains_key("istio") {
        // The label of istio-ingressgateway and istio-egressgateway.
        "GATEWAY"
    } else {
        "SIDECAR_OUTBOUND"
    };
    let namespace = &args.namespace;
    let plugin_name = if istio_version(&args.istio_version)? >= ISTIO_WITH_TRAFFIC_EXTENSIONS {
        format!("extensions.istio.io/trafficextension/{namespace}.tripline~istio-translated-wasmplugin")
    } else {
        format!("extensions.istio.io/wasmplugin/{namespace}.tripline")
    };
    let values = [
        ("NAMESPACE", json!(namespace).to_string()),
        ("LABELS", Value::Object(labels).to_string()),
        ("WASM", json!(args.wasm).to_string()),
        ("CONFIG", config.to_owned()),
        ("CONTEXT", context.to_owned()),
        ("PLUGIN_NAME", json!(plugin_name).to_string()),
        ("LONG_WAITS", long_waits().to_string()),
    ];
    Ok(render(
        args,
        include_str!("templates/istio.yaml"),
        include_str!("templates/istio-fleet.yaml"),
        &values,
    ))
}

pub fn envoy_gateway(args: &Args, config: &str) -> anyhow::Result<String> {
    ensure_url(&args.wasm, &["oci://", "https://", "http://"])?;
    let gateway = args.gateway.as_ref().context("--output envoy-gateway needs --gateway NAME")?;
    let code = match args.wasm.strip_prefix("oci://") {
        Some(image) => json!({ "type": "Image", "image": { "url": image } }),
        None => json!({ "type": "HTTP", "http": { "url": args.wasm } }),
    };
    let listener = format!("{}/{gateway}/{}", args.namespace, args.gateway_listener);
    let values = [
        ("NAMESPACE", json!(args.namespace).to_string()),
        ("GATEWAY", json!(gateway).to_string()),
        ("LISTENER", json!(listener).to_string()),
        ("CODE", code.to_string()),
        ("CONFIG", config.to_owned()),
    ];
    let fleet_template = include_str!("templates/envoy-gateway-fleet.yaml");
    Ok(render(args, include_str!("templates/envoy-gateway.yaml"), fleet_template, &values))
}

fn ensure_url(wasm: &str, schemes: &[&str]) -> anyhow::Result<()> {
    ensure!(
        schemes.iter().any(|scheme| wasm.starts_with(scheme)),
        "--wasm is {wasm:?}, but the control plane fetches the filter, so it must be a URL: {}",
        schemes.join(", ")
    );
    Ok(())
}

fn istio_version(text: &str) -> anyhow::Result<(u32, u32)> {
    let mut numbers = text.split('.').map(str::parse);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) => Ok((major, minor)),
        _ => bail!("--istio-version is {text:?}, but it must be a version such as 1.29"),
    }
}

/// Fills in a template, and the part for a fleet if there is one. A line has at most one `$NAME`, and is left
/// out if that leaves it blank.
fn render(args: &Args, template: &str, fleet_template: &str, values: &[(&str, String)]) -> String {
    let mut lines: Vec<_> = template.lines().collect();
    let mut values = values.to_vec();
    if let Some(store) = &args.fleet {
        lines.extend(fleet_template.lines());
        values.push(("FLEET_CLUSTER", fleet_cluster(store).to_string()));
    }
    let fill = |line: &str| {
        let indent = &line[..line.len() - line.trim_start().len()];
        let filled = values.iter().find_map(|(name, value)| {
            let (before, after) = line.split_once(&format!("${name}"))?;
            Some(format!("{before}{}{after}", value.replace('\n', &format!("\n{indent}"))))
        });
        match filled {
            Some(line) if line.trim().is_empty() => String::new(),
            Some(line) => line + "\n",
            None => format!("{line}\n"),
        }
    };
    lines.into_iter().map(fill).collect()
}
