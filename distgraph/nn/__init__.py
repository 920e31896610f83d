"""Operators, sharded tables and optimisers that models and the training loop build on."""
