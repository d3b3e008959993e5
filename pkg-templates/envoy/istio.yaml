# tripline for the requests that a workload or a gateway sends. Name a policy like a VirtualService's route, or list
# routes and clusters in its proxy.match, such as "outbound|80||flights.*".
#
# This was tested in Envoy, in the shape that Istio gives it. No Istio control plane was run.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata: { name: tripline, namespace: "default" }
spec:
  selector: { matchLabels: {"app":"flight-search"} }
  url: "oci://registry.example/tripline:latest"
  match: [{ mode: CLIENT }]
  failStrategy: FAIL_RELOAD
  pluginConfig:
    {"policies":{
     "flights":{"preset":"standard","proxy":{"match":["outbound|80||flights.*"]}}}}
---
# This lists the same filter under the router, where it times each retry.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: { name: tripline, namespace: "default" }
spec:
  workloadSelector: { labels: {"app":"flight-search"} }
  configPatches:
  - applyTo: HTTP_FILTER
    match:
      context: SIDECAR_OUTBOUND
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
          - name: "extensions.istio.io/trafficextension/default.tripline~istio-translated-wasmplugin"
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
      context: SIDECAR_OUTBOUND
      routeConfiguration: { vhost: { route: { action: ROUTE } } }
    patch:
      operation: MERGE
      value: { route: { retry_policy: { rate_limited_retry_back_off: {"max_interval":"86400s","reset_headers":[{"name":"x-tripline-wait"}]} } } }
