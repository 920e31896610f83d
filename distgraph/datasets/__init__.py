"""Public data sets, written as tables."""

from distgraph.datasets.writing import write_dataset

__all__ = ["write_dataset"]
