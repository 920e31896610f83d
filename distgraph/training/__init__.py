"""The one training loop, its prefetching and its checkpoints."""
