# An edge proxy with TLS, JWTs, CORS, weighted clusters, a mirror and an access log. The lines marked + add tripline.
resources:
- "@type": type.googleapis.com/envoy.config.listener.v3.Listener
  name: ingress
  address: { socket_address: { address: 127.0.0.1, port_value: 8443 } }
  filter_chains:
  - transport_socket:
      name: tls
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
        common_tls_context:
          tls_certificates:
          - { certificate_chain: { filename: /etc/envoy/cert.pem }, private_key: { filename: /etc/envoy/key.pem } }
    filters:
    - name: http
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: edge
        use_remote_address: true
        rds: { route_config_name: edge, config_source: { path_config_source: { path: /etc/envoy/routes.yaml } } }
        access_log:
        - name: file
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
            path: /etc/envoy/access.log
            log_format:
              json_format:
                path: "%REQ(:PATH)%"
                status: "%RESPONSE_CODE%"
                tls: "%DOWNSTREAM_TLS_VERSION%"
                route: "%ROUTE_NAME%"
                cluster: "%UPSTREAM_CLUSTER%"
                upstream: "%UPSTREAM_HOST%"
                tripline: "%FILTER_STATE(wasm.tripline:PLAIN)%"  # +
        http_filters:
        - name: envoy.filters.http.cors
          typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors }
        - name: envoy.filters.http.jwt_authn
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
            providers: { login: { local_jwks: { filename: /etc/envoy/jwks.json }, payload_in_metadata: claims } }
            rules: [{ match: { prefix: / }, requires: { provider_name: login } }]
        - &tripline  # +
          name: tripline  # +
          typed_config:  # +
            "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm  # +
            config:  # +
              failure_policy: FAIL_RELOAD  # +
              vm_config: { vm_id: tripline, runtime: envoy.wasm.runtime.v8, code: { local: { filename: /etc/envoy/tripline.wasm } } }  # +
              configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: "policies: { flights: { preset: standard } }" }  # +
        - name: envoy.filters.http.router
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
            upstream_http_filters: [*tripline, { name: codec, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec } }]  # +
