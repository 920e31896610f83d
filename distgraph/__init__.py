"""Train on heterogeneous graphs with Ray shards and torch DDP workers."""
