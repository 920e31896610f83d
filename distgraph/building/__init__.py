"""The steps from tables to a store, in order."""
