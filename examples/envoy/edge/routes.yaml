# tripline needs no change here. The route is named like the policy that it gets.
resources:
- "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
  name: edge
  virtual_hosts:
  - name: shop
    domains: ["*"]
    typed_per_filter_config:
      envoy.filters.http.cors:
        "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.CorsPolicy
        allow_origin_string_match: [{ exact: "https://shop.example" }]
    routes:
    - name: flights
      match: { prefix: /flights }
      request_headers_to_add:
      - header: { key: x-user, value: "%DYNAMIC_METADATA(envoy.filters.http.jwt_authn:claims:sub)%" }
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      route:
        weighted_clusters: { clusters: [{ name: stable, weight: 50 }, { name: canary, weight: 50 }] }
        request_mirror_policies: [{ cluster: mirror }]
