"""For each JAX primitive, the rule that lowers it to the graph. `context` has their table."""
