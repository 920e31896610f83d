"""Graphs to and from PyG and DGL, and loaders that feed their models from a store."""
