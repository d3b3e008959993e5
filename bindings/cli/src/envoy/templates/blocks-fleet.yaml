
# In static_resources: the fleet's Redis or Valkey.
clusters:
- $FLEET_CLUSTER
