"""Node types, relations and metapaths. No arrays."""
