"""Embeddings for all nodes, and their export."""
