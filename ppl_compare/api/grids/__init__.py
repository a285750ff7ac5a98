"""Many comparisons at once, spread over processes or a cluster, into one table."""
