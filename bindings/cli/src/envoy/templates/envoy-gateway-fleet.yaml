  # The fleet's Redis or Valkey.
  - type: type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: tripline_fleet
    operation:
      op: add
      path: ""
      value: $FLEET_CLUSTER
