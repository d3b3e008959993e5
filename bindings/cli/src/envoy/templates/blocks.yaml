# In the HTTP connection manager: the filter comes last before the router, and again under it.
http_filters:
- &tripline
  name: tripline
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
    config:
      $ROOT_ID
      failure_policy: FAIL_RELOAD
      vm_config: { vm_id: tripline, runtime: envoy.wasm.runtime.v8, code: { local: { filename: $WASM } } }
      configuration:
        "@type": type.googleapis.com/google.protobuf.StringValue
        value: |
          $CONFIG
$HEADER_FILTER
- name: envoy.filters.http.router
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
    upstream_http_filters:
    - *tripline
    - { name: codec, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec } }

# In each virtual host: a retry goes to another host, and can wait out a long Retry-After.
retry_policy: $RETRY_POLICY

# In each cluster: by default Envoy lets only three requests retry at once.
circuit_breakers: { thresholds: [{ max_retries: 1024 }] }

# In the bootstrap: this gives the metrics their labels.
stats_config:
  stats_tags:
  $STATS_TAGS
