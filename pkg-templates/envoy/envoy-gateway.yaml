# tripline for every route of a Gateway. Give each policy its routes in proxy.match, such as "httproute/shop/api/*".
#
# This was tested in Envoy, in the shape that Envoy Gateway gives it. No Envoy Gateway control plane was run.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata: { name: tripline, namespace: "default" }
spec:
  targetRefs: [{ group: gateway.networking.k8s.io, kind: Gateway, name: "eg" }]
  wasm:
  - name: tripline
    code: {"image":{"url":"registry.example/tripline:latest"},"type":"Image"}
    config:
      {"policies":{
       "flights":{"preset":"standard","proxy":{"match":["httproute/default/flights/*"]}}}}
---
# This copies the filter under the router, where it times each retry. It needs extensionApis.enableEnvoyPatchPolicy.
#
# The paths suit a plain HTTP listener whose only filters are tripline (0) and the router (1). An HTTPS listener has
# /filter_chains/0 in place of /default_filter_chain. `egctl config envoy-proxy listener` shows yours.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyPatchPolicy
metadata: { name: tripline, namespace: "default" }
spec:
  targetRef: { group: gateway.networking.k8s.io, kind: Gateway, name: "eg" }
  type: JSONPatch
  jsonPatches:
  - type: type.googleapis.com/envoy.config.listener.v3.Listener
    name: "default/eg/http"
    operation:
      op: test
      path: /default_filter_chain/filters/0/typed_config/http_filters/0/typed_config/config/name
      value: tripline
  - type: type.googleapis.com/envoy.config.listener.v3.Listener
    name: "default/eg/http"
    operation:
      op: add
      path: /default_filter_chain/filters/0/typed_config/http_filters/1/typed_config/upstream_http_filters
      value:
      - name: tripline
      - name: envoy.filters.http.upstream_codec
        typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec }
  - type: type.googleapis.com/envoy.config.listener.v3.Listener
    name: "default/eg/http"
    operation:
      op: copy
      from: /default_filter_chain/filters/0/typed_config/http_filters/0/typed_config
      path: /default_filter_chain/filters/0/typed_config/http_filters/1/typed_config/upstream_http_filters/0/typed_config
