"""Which shard owns a node."""
