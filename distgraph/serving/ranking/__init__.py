"""The trained scorer's best partners for many nodes: exactly, or through an index."""
