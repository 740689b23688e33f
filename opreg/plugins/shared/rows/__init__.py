"""The row ops, for any backend that supplies a `Machine`."""
