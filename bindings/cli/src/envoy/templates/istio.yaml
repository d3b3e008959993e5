# tripline for the requests that a workload or a gateway sends. Name a policy like a VirtualService's route, or list
# routes and clusters in its proxy.match, such as "outbound|80||flights.*".
#
# This was tested in Envoy, in the shape that Istio gives it. No Istio control plane was run.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: { name: tripline, namespace: $NAMESPACE }
spec:
  selector: { matchLabels: $LABELS }
  url: $WASM
  match: [{ mode: CLIENT }]
  failStrategy: FAIL_RELOAD
  pluginConfig:
    $CONFIG
---
# This lists the same filter under the router, where it times each retry.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: { name: tripline, namespace: $NAMESPACE }
spec:
  workloadSelector: { labels: $LABELS }
  configPatches:
  - applyTo: HTTP_FILTER
    match:
      context: $CONTEXT
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter: { name: envoy.filters.http.router }
    patch:
      operation: MERGE
      value:
        name: envoy.filters.http.router
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
          upstream_http_filters:
          # Istio's name for the WasmPlugin, which `istioctl proxy-config ecds POD` shows.
          - name: $PLUGIN_NAME
            config_discovery:
              config_source: { ads: {}, resource_api_version: V3, initial_fetch_timeout: 15s }
              type_urls:
              - type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              - type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
              # A filter that does nothing stands in if the plugin does not arrive. tripline then logs a warning.
              default_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation }
          - name: envoy.filters.http.upstream_codec
            typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec }
  # This lets a retry wait out a long Retry-After.
  - applyTo: HTTP_ROUTE
    match:
      context: $CONTEXT
      routeConfiguration: { vhost: { route: { action: ROUTE } } }
    patch:
      operation: MERGE
      value: { route: { retry_policy: { rate_limited_retry_back_off: $LONG_WAITS } } }
