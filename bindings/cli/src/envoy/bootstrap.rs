//! Envoy's bootstrap, as JSON.
//!
//! A route whose policy retries goes through an internal listener, so that the filter sees every attempt.
//! Any other route goes straight to its backend.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use serde_json::{Value, json};
use tripline::proxy::hop;
use tripline::telemetry::{FAMILIES, NAME_LABEL};
use tripline::{Nanos, Settings};

use super::Args;
use super::config::config_text;
use super::route::Route;

const FILTER: &str = "tripline";
/// Names both the internal listener and the cluster that leads to it.
const HOP: &str = "tripline_hop";
/// Above Envoy's limits at either end, so that the headers added on the way break no message that it took.
const HOP_HEADERS: u32 = 200;
const HOP_HEADERS_KB: u32 = 96;
/// Envoy's default for a stream on which nothing moves.
const IDLE_TIMEOUT: Nanos = Nanos::from_secs(300);
const PROTOCOL_OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";

pub fn bootstrap(args: &Args, routes: &[Route<'_>]) -> anyhow::Result<Value> {
    let (hopping, direct): (Vec<_>, Vec<_>) = routes.iter().partition(|route| route.needs_hop());
    let filter = wasm_filter(&args.wasm, "", &direct)?;
    let table = routes.iter().map(|route| {
        let mut entry = if route.needs_hop() { to_hop(route) } else { to_backend(route) };
        if filter.is_some() && (route.needs_hop() || route.policy.is_none()) {
            entry["typed_per_filter_config"] =
                json!({ FILTER: typed("envoy.config.route.v3.FilterConfig", json!({ "disabled": true })) });
        }
        entry
    });
    let front = json!({
        "stat_prefix": "ingress",
        // This tells the backend the client's address, and drops the x-envoy-* headers that clients send.
        "use_remote_address": true,
        // Else /a/../b would reach b's backend under a's policy.
        "normalize_path": true,
        "merge_slashes": true,
    });
    let mut listeners = vec![json!({
        "name": "ingress",
        "address": socket_address(args.listen),
        "filter_chains": filter_chains(front, table.collect(), filter),
    })];
    let mut clusters: Vec<_> = routes.iter().map(backend_cluster).collect();

    let mut bootstrap = json!({
        "admin": { "address": socket_address(args.admin) },
        "stats_config": { "stats_tags": stats_tags() },
    });
    if !hopping.is_empty() {
        let table = hopping.iter().map(|route| to_backend(route)).collect();
        let filter = wasm_filter(&args.wasm, hop::ROOT_ID, &hopping)?;
        let manager = json!({
            "stat_prefix": HOP,
            "generate_request_id": false,
            "max_request_headers_kb": HOP_HEADERS_KB,
            "common_http_protocol_options": { "max_headers_count": HOP_HEADERS },
        });
        let chains = filter_chains(manager, table, filter);
        listeners.push(json!({ "name": HOP, "internal_listener": {}, "filter_chains": chains }));
        clusters.push(hop_cluster());
        let internal_listener = "envoy.extensions.bootstrap.internal_listener.v3.InternalListener";
        bootstrap["bootstrap_extensions"] =
            json!([extension("envoy.bootstrap.internal_listener", internal_listener, json!({}))]);
    }
    bootstrap["static_resources"] = json!({ "listeners": listeners, "clusters": clusters });
    Ok(bootstrap)
}

fn typed(type_name: &str, mut fields: Value) -> Value {
    fields["@type"] = format!("type.googleapis.com/{type_name}").into();
    fields
}

fn extension(name: &str, type_name: &str, fields: Value) -> Value {
    json!({ "name": name, "typed_config": typed(type_name, fields) })
}

fn address(host: &str, port: u16) -> Value {
    json!({ "socket_address": { "address": host, "port_value": port } })
}

fn socket_address(socket: SocketAddr) -> Value {
    address(&socket.ip().to_string(), socket.port())
}

/// Takes the labels out of the filter's stat names, which read `METRIC.LABEL=VALUE;.name=POLICY;`.
fn stats_tags() -> Vec<Value> {
    let tag =
        |label, pattern: String| json!({ "tag_name": label, "regex": format!(r"^wasmcustom\.\w+{pattern}") });
    let labels: BTreeSet<_> =
        FAMILIES.iter().map(|family| family.label).filter(|label| !label.is_empty()).collect();
    let name = tag(NAME_LABEL, format!(r"(?:\.\w+=[^;]*;)??(\.{NAME_LABEL}=(.*);)$"));
    labels.into_iter().map(|label| tag(label, format!(r"(\.{label}=([^;]*);)"))).chain([name]).collect()
}

fn filter_chains(mut manager: Value, routes: Vec<Value>, filter: Option<Value>) -> Value {
    let router =
        extension("envoy.filters.http.router", "envoy.extensions.filters.http.router.v3.Router", json!({}));
    manager["http_filters"] = filter.into_iter().chain([router]).collect();
    manager["http_protocol_options"] = json!({ "enable_trailers": true });
    manager["route_config"] =
        json!({ "virtual_hosts": [{ "name": "all", "domains": ["*"], "routes": routes }] });
    let type_name = "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
    json!([{ "filters": [extension("envoy.filters.network.http_connection_manager", type_name, manager)] }])
}

/// The filter with the policies of `routes`, if they have any.
fn wasm_filter(wasm: &str, root_id: &str, routes: &[&Route<'_>]) -> anyhow::Result<Option<Value>> {
    let policies: BTreeMap<_, _> = routes.iter().filter_map(|route| route.policy).collect();
    if policies.is_empty() {
        return Ok(None);
    }
    let config = json!({
        "name": FILTER,
        "root_id": root_id,
        "failure_policy": "FAIL_RELOAD",
        "configuration": typed("google.protobuf.StringValue", json!({ "value": config_text(&policies)? })),
        "vm_config": { "vm_id": FILTER, "runtime": "envoy.wasm.runtime.v8", "code": { "local": { "filename": wasm } } },
    });
    Ok(Some(extension(FILTER, "envoy.extensions.filters.http.wasm.v3.Wasm", json!({ "config": config }))))
}

/// How long an attempt may be silent: Envoy's default, unless that would cut the policy's own limits short.
fn idle_timeout(settings: &Settings) -> Nanos {
    let limits = settings.time_limiter.iter().flat_map(|it| [it.timeout_duration, it.total_duration]);
    limits.flatten().map(|limit| limit + Nanos::from_secs(1)).fold(IDLE_TIMEOUT, Nanos::max)
}

fn duration(span: Nanos) -> Value {
    // Envoy refuses one of more than a few centuries.
    format!("{}s", span.ceil_secs().min(u32::MAX.into())).into()
}

fn to_backend(route: &Route<'_>) -> Value {
    let mut entry =
        json!({ "match": { "prefix": route.written.prefix }, "route": { "cluster": route.cluster } });
    if let Some((name, settings)) = route.policy {
        entry["metadata"] = json!({ "filter_metadata": { FILTER: { "policy": name } } });
        // The policy has the time limits. Envoy's own 15 seconds would cut longer ones short.
        entry["route"]["timeout"] = "0s".into();
        entry["route"]["idle_timeout"] = duration(idle_timeout(settings));
    }
    if route.needs_hop() {
        entry["request_headers_to_remove"] = json!([hop::LINK_HEADER]);
    }
    entry
}

fn to_hop(route: &Route<'_>) -> Value {
    let settings = route.policy.map(|(_, settings)| settings);
    let attempts = settings.and_then(|it| it.retry.as_ref()).map_or(1, |retry| retry.max_attempts);
    // This route sees nothing move during all of a call's waits and attempts. If it gave up first, the filter
    // would take that for a client that left.
    let silence = settings.map_or(IDLE_TIMEOUT, |it| idle_timeout(it)).times(2 * u64::from(attempts));
    json!({
        "match": { "prefix": route.written.prefix },
        "request_headers_to_add": [{
            "header": { "key": hop::LINK_HEADER, "value": "%UNIQUE_ID%" },
            "append_action": "OVERWRITE_IF_EXISTS_OR_ADD",
        }],
        "response_headers_to_remove": [hop::RETRY_HEADER],
        "route": {
            "cluster": HOP,
            "timeout": "0s",
            "idle_timeout": duration(silence),
            "retry_policy": {
                "retry_on": "retriable-headers",
                "retriable_headers": [{ "name": hop::RETRY_HEADER, "present_match": true }],
                "num_retries": attempts - 1,
                "retry_back_off": { "base_interval": "0.001s", "max_interval": "0.001s" },
            },
        },
    })
}

fn cluster(name: &str, address: Value, is_http2: bool, most_calls: u32) -> Value {
    let protocol = match is_http2 {
        true => json!({ "http2_protocol_options": {} }),
        false => json!({ "http_protocol_options": { "enable_trailers": true } }),
    };
    json!({
        "name": name,
        "load_assignment": { "cluster_name": name, "endpoints": [{ "lb_endpoints": [{ "endpoint": { "address": address } }] }] },
        "typed_extension_protocol_options": { PROTOCOL_OPTIONS: typed(PROTOCOL_OPTIONS, json!({ "explicit_http_config": protocol })) },
        "circuit_breakers": { "thresholds": [{
            "max_connections": most_calls,
            "max_pending_requests": most_calls,
            "max_requests": most_calls,
            "max_retries": most_calls,
        }] },
    })
}

/// It stays on HTTP/1: on a shared HTTP/2 connection, clients that abort make other requests fail.
fn hop_cluster() -> Value {
    let mut cluster =
        cluster(HOP, json!({ "envoy_internal_address": { "server_listener_name": HOP } }), false, u32::MAX);
    cluster["typed_extension_protocol_options"][PROTOCOL_OPTIONS]["common_http_protocol_options"] =
        json!({ "max_headers_count": HOP_HEADERS, "max_response_headers_kb": HOP_HEADERS_KB });
    cluster
}

fn backend_cluster(route: &Route<'_>) -> Value {
    const ENVOYS_LIMIT: u32 = 1_024;
    // A policy's bulkhead takes the place of Envoy's own limit.
    let has_bulkhead = route.policy.is_some_and(|(_, settings)| settings.bulkhead.is_some());
    let backend = route.written;
    let most_calls = if has_bulkhead { u32::MAX } else { ENVOYS_LIMIT };
    let mut cluster =
        cluster(&route.cluster, address(&backend.host, backend.port), backend.is_http2, most_calls);
    if backend.needs_dns() {
        cluster["type"] = "STRICT_DNS".into();
        cluster["dns_lookup_family"] = "V4_PREFERRED".into();
    }
    cluster
}
