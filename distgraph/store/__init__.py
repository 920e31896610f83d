"""The format of a built graph on disk."""
