//! The pieces of Envoy's configuration that the bootstrap and the manifests share.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tripline::proxy::router::WAIT_HEADER;
use tripline::telemetry::{FAMILIES, NAME_LABEL};

use super::route::Address;

pub const FLEET_CLUSTER: &str = "tripline_fleet";

pub fn typed(type_name: &str, mut fields: Value) -> Value {
    fields["@type"] = format!("type.googleapis.com/{type_name}").into();
    fields
}

pub fn extension(name: &str, type_name: &str, fields: Value) -> Value {
    json!({ "name": name, "typed_config": typed(type_name, fields) })
}

pub fn socket_address(host: &str, port: u16) -> Value {
    json!({ "socket_address": { "address": host, "port_value": port } })
}

/// Takes the labels out of the filter's stat names, which read `METRIC.LABEL=VALUE;.name=POLICY;`.
pub fn stats_tags() -> Vec<Value> {
    let tag =
        |label, pattern: String| json!({ "tag_name": label, "regex": format!(r"^wasmcustom\.\w+{pattern}") });
    let labels: BTreeSet<_> =
        FAMILIES.iter().map(|family| family.label).filter(|label| !label.is_empty()).collect();
    let name = tag(NAME_LABEL, format!(r"(?:\.\w+=[^;]*;)??(\.{NAME_LABEL}=(.*);)$"));
    labels.into_iter().map(|label| tag(label, format!(r"(\.{label}=([^;]*);)"))).chain([name]).collect()
}

/// Makes the router sit out the waits that are too long for the filter to hold an attempt.
pub fn long_waits() -> Value {
    // The policy's maxRetryAfter is the real limit.
    json!({ "reset_headers": [{ "name": WAIT_HEADER }], "max_interval": "86400s" })
}

/// How the router retries. It names no condition, so a request is retried only if the filter asks.
pub fn retry_policy() -> Value {
    let previous_hosts = "envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate";
    json!({
        "rate_limited_retry_back_off": long_waits(),
        "retry_host_predicate": [extension("previous_hosts", previous_hosts, json!({}))],
        "host_selection_retry_max_attempts": 5,
    })
}

pub fn cluster(name: &str, address: &Address) -> Value {
    let endpoint = json!({ "endpoint": { "address": socket_address(&address.host, address.port) } });
    let mut cluster = json!({
        "name": name,
        "load_assignment": { "cluster_name": name, "endpoints": [{ "lb_endpoints": [endpoint] }] },
    });
    if address.needs_dns() {
        cluster["type"] = "STRICT_DNS".into();
        cluster["dns_lookup_family"] = "V4_PREFERRED".into();
    }
    cluster
}

/// A filter can only make HTTP calls. This cluster sends a call's body over plain TCP, so the body can be Redis commands.
pub fn fleet_cluster(store: &Address) -> Value {
    let tcp = "envoy.extensions.upstreams.http.tcp.v3.TcpConnectionPoolProto";
    let mut cluster = cluster(FLEET_CLUSTER, store);
    cluster["upstream_config"] = extension("envoy.upstreams.http.tcp", tcp, json!({}));
    cluster
}
