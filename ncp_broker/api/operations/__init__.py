"""The operations, by subject. `ncp_broker.api.operation_registry` lists them."""
