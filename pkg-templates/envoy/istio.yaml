# NOT RUN: this follows Istio's documentation, and has not been tried on a cluster.
#
# Adds the filter to the outbound side of a workload's sidecar. Mount tripline.wasm in the sidecar first, as with
# the annotations sidecar.istio.io/userVolume and sidecar.istio.io/userVolumeMount.
#
# A request's policy is the one named like its VirtualService route. There is no internal hop here, so leave
# `retry` out of the policies. Istio's own retries would hide attempts from the filter, so they are turned off.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: tripline
spec:
  workloadSelector:
    labels: { app: flight-search }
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
      operation: INSERT_BEFORE
      value:
        name: tripline
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
          config:
            failure_policy: FAIL_RELOAD
            vm_config:
              vm_id: tripline
              runtime: envoy.wasm.runtime.v8
              code: { local: { filename: /var/local/lib/wasm-filters/tripline.wasm } }
            configuration:
              "@type": type.googleapis.com/google.protobuf.StringValue
              value: |
                policies:
                  amadeus: { preset: standard, retry: false }
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: amadeus
spec:
  hosts: [amadeus]
  http:
  - name: amadeus
    retries: { attempts: 0 }
    route:
    - destination: { host: amadeus }
