  # The fleet's Redis or Valkey.
  - applyTo: CLUSTER
    match: { context: $CONTEXT }
    patch:
      operation: ADD
      value: $FLEET_CLUSTER
