# NOT RUN: this follows Envoy Gateway's documentation, and has not been tried on a cluster.
#
# Adds the filter to one HTTPRoute. Serve tripline.wasm at the URL below, or change it.
#
# Envoy Gateway names a route's cluster httproute/NAMESPACE/NAME/rule/INDEX, so the policy has that name.
# There is no internal hop here, so leave `retry` out of the policies.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: tripline
  namespace: default
spec:
  targetRefs:
  - { group: gateway.networking.k8s.io, kind: HTTPRoute, name: flights }
  wasm:
  - name: tripline
    code:
      type: HTTP
      http:
        url: http://wasm-files.default.svc.cluster.local/tripline.wasm
    config:
      policies:
        httproute/default/flights/rule/0: { preset: standard, retry: false }
