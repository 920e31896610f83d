"""Samples, walks and features from the shards of a store. No torch and no Ray."""
