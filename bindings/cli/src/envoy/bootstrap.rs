//! A whole bootstrap for Envoy, as JSON.

use serde_json::{Value, json};
use tripline::proxy::router;
use tripline::{Nanos, Settings};

use super::Args;
use super::pieces::{cluster, extension, fleet_cluster, retry_policy, socket_address, stats_tags, typed};
use super::route::Route;

const FILTER: &str = "tripline";
/// Envoy's default for a stream on which nothing moves.
const IDLE_TIMEOUT: Nanos = Nanos::from_secs(300);
/// Envoy's default for a cluster's connections and requests.
const MAX_REQUESTS: u32 = 1_024;
/// Envoy's default for what it buffers for a client. Told this, the filter can tell more stalls from slow readers.
const BUFFER_BYTES: u32 = 1 << 20;

/// `config` is the filter's. There is none if no route has a policy.
pub fn bootstrap(args: &Args, routes: &[Route<'_>], config: Option<&str>) -> Value {
    let mut filters = Vec::new();
    if let Some(config) = config {
        let configuration = typed("google.protobuf.StringValue", json!({ "value": config }));
        filters.push(wasm_filter(&args.wasm, json!({ "configuration": configuration })));
    }
    filters.push(router_filter(args, routes));
    let table: Vec<_> = routes.iter().map(|route| route_entry(route, config.is_some())).collect();
    let manager = json!({
        "stat_prefix": "ingress",
        // This tells the backend the client's address, and drops the x-envoy-* headers that clients send.
        "use_remote_address": true,
        // Else /a/../b would reach b's backend under a's policy.
        "normalize_path": true,
        "merge_slashes": true,
        "http_protocol_options": { "enable_trailers": true },
        "http_filters": filters,
        "route_config": { "virtual_hosts": [{ "name": "all", "domains": ["*"], "routes": table }] },
    });
    let manager_type = "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
    let listener = json!({
        "name": "ingress",
        "address": socket_address(&args.listen.ip().to_string(), args.listen.port()),
        "filter_chains": [{ "filters": [extension("envoy.filters.network.http_connection_manager", manager_type, manager)] }],
    });
    let clusters: Vec<_> =
        routes.iter().map(backend_cluster).chain(args.fleet.iter().map(fleet_cluster)).collect();
    json!({
        "admin": { "address": socket_address(&args.admin.ip().to_string(), args.admin.port()) },
        "stats_config": { "stats_tags": stats_tags() },
        "static_resources": { "listeners": [listener], "clusters": clusters },
    })
}

fn wasm_filter(wasm: &str, mut plugin: Value) -> Value {
    plugin["name"] = FILTER.into();
    plugin["failure_policy"] = "FAIL_RELOAD".into();
    plugin["vm_config"] = json!({ "vm_id": FILTER, "runtime": "envoy.wasm.runtime.v8", "code": { "local": { "filename": wasm } } });
    extension(FILTER, "envoy.extensions.filters.http.wasm.v3.Wasm", json!({ "config": plugin }))
}

/// The router, with the filter under it if any route retries.
fn router_filter(args: &Args, routes: &[Route<'_>]) -> Value {
    let mut fields = json!({});
    if routes.iter().any(Route::may_retry) {
        let gate = wasm_filter(&args.wasm, json!({ "root_id": router::GATE_ROOT_ID }));
        let codec_type = "envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec";
        fields["upstream_http_filters"] =
            json!([gate, extension("envoy.filters.http.upstream_codec", codec_type, json!({}))]);
    }
    extension("envoy.filters.http.router", "envoy.extensions.filters.http.router.v3.Router", fields)
}

/// How long an attempt may be silent: Envoy's default, unless that would cut the policy's own limits short.
fn idle_timeout(settings: &Settings) -> Nanos {
    let limits =
        settings.time_limiter.iter().flat_map(|it| [it.timeout_duration, it.total_duration, it.idle_timeout]);
    limits.flatten().map(|limit| limit + Nanos::from_secs(1)).fold(IDLE_TIMEOUT, Nanos::max)
}

fn duration(span: Nanos) -> Value {
    // Envoy refuses one of more than a few centuries.
    format!("{}s", span.ceil_secs().min(u32::MAX.into())).into()
}

fn route_entry(route: &Route<'_>, has_filter: bool) -> Value {
    let mut entry =
        json!({ "match": { "prefix": route.written.prefix }, "route": { "cluster": route.cluster } });
    let Some((name, settings)) = route.policy else {
        if has_filter {
            entry["typed_per_filter_config"] =
                json!({ FILTER: typed("envoy.config.route.v3.FilterConfig", json!({ "disabled": true })) });
        }
        return entry;
    };
    entry["metadata"] =
        json!({ "filter_metadata": { FILTER: { "policy": name, "bufferBytes": BUFFER_BYTES } } });
    let action = &mut entry["route"];
    // The policy has the time limits. Envoy's own 15 seconds would cut longer ones short.
    action["timeout"] = "0s".into();
    action["idle_timeout"] = duration(idle_timeout(settings));
    if let Some(retry) = &settings.retry
        && route.may_retry()
    {
        action["retry_policy"] = retry_policy();
        action["retry_policy"]["per_try_idle_timeout"] = duration(idle_timeout(settings));
        // The client's stream is silent during all of a call's attempts and waits.
        action["idle_timeout"] = duration(idle_timeout(settings).times(2 * u64::from(retry.max_attempts)));
    }
    entry
}

fn backend_cluster(route: &Route<'_>) -> Value {
    const PROTOCOL_OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let protocol = if route.written.is_http2 {
        json!({ "http2_protocol_options": {} })
    } else {
        json!({ "http_protocol_options": { "enable_trailers": true } })
    };
    // A policy's bulkhead takes the place of Envoy's own limit.
    let has_bulkhead = route.policy.is_some_and(|(_, settings)| settings.bulkhead.is_some());
    let max_requests = if has_bulkhead { u32::MAX } else { MAX_REQUESTS };

    let mut cluster = cluster(&route.cluster, &route.written.backend);
    cluster["typed_extension_protocol_options"] =
        json!({ PROTOCOL_OPTIONS: typed(PROTOCOL_OPTIONS, json!({ "explicit_http_config": protocol })) });
    cluster["circuit_breakers"] = json!({ "thresholds": [{
        "max_connections": max_requests,
        "max_pending_requests": max_requests,
        "max_requests": max_requests,
        "max_retries": u32::MAX,
    }] });
    cluster
}
