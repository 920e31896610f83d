"""Train on heterogeneous graphs with Ray shards and torch DDP workers.

Each function imports what it needs when called, so that `distgraph --help` answers at once and
sampling never loads torch.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from distgraph.errors import InputError, RunError
from distgraph.threads import set_threads, spin_briefly

if TYPE_CHECKING:
    from distgraph.building.given import GivenTables
    from distgraph.config import ConfigSource
    from distgraph.sampling.graph import Graph
    from distgraph.serving.run import Run

__all__ = ["InputError", "RunError", "build", "load", "open_graph", "set_threads", "sweep", "train"]


def train(config: ConfigSource, *overrides: str, progress: bool = True) -> dict[str, Any]:
    """Build the graph unless it is current, train or resume, evaluate and export.

    Args:
        config: a YAML file, or a mapping with the same keys. There, `graph.tables` may hold the
            tables themselves, as for `build`.
        overrides: `dotted.key=value`, as on the command line.
        progress: whether to show progress on standard error.
    Returns:
        The contents of metrics.json.
    """
    spin_briefly()
    from distgraph.building.given import given_config
    from distgraph.config import load_config
    from distgraph.pipeline import run
    from distgraph.reporting.progress import show_progress

    with given_config(config) as written:
        checked = load_config(written, overrides)
        with show_progress(enabled=progress) as observe:
            return run(checked, observe)


def sweep(config: ConfigSource, *overrides: str, progress: bool = True) -> dict[str, Any]:
    """Run the trials of a sweep that have not finished, and select on validation.

    The arguments are those of `train`. A trial that fails gives a RuntimeWarning, so that the
    results of the others are still returned.

    Returns:
        The contents of sweep.json.
    """
    from distgraph.reporting.progress import show_progress
    from distgraph.sweeps.run import run_sweep

    with show_progress(enabled=progress) as observe:
        summary = run_sweep(config, overrides, observe)
    for failure in summary["failures"]:
        warnings.warn(failure, RuntimeWarning, stacklevel=2)
    return summary


def load(run: str | os.PathLike[str], store: str | os.PathLike[str] | None = None) -> Run:
    """Open a finished run: its `output`, or the current version in its `publish.to`.

    `store` is where its graph is, if no longer where it was.
    """
    from distgraph.serving.run import Run

    return Run(run, store)


def build(
    tables: str | os.PathLike[str] | GivenTables,
    store: str | os.PathLike[str],
    shards: int = 1,
    **options: Any,
) -> Graph:
    """Build a store from tables, unless it is current, and open it.

    `tables` is a folder, or `{"nodes": {type: table}, "edges": {"src__relation__dst": table}}`
    with pandas or Arrow tables or SciPy matrices.
    `options` are further keys of the config's `graph` section, such as `memory="2GiB"`.
    """
    from distgraph.building.build import build_store
    from distgraph.building.given import given_config
    from distgraph.building.settings import GraphSettings
    from distgraph.settings import Processes, parse_section, parse_value

    source = os.fspath(tables) if isinstance(tables, os.PathLike) else tables
    with given_config({"graph": {"tables": source, "store": os.fspath(store), **options}}) as given:
        settings = parse_section(given["graph"], GraphSettings, "graph")
        build_store(settings, parse_value(shards, Processes, "shards"))
    return open_graph(store)


def open_graph(store: str | os.PathLike[str], undirected: bool | Sequence[str] = False) -> Graph:
    """Open a store for sampling and walks in this process.

    `undirected` names relations to follow both ways as one; True means all.
    """
    from distgraph.files import Place
    from distgraph.sampling.client import ShardClient
    from distgraph.sampling.graph import Graph
    from distgraph.store.reader import Store

    opened = Store(Place.at(store))
    return Graph(ShardClient(opened).viewing(undirected=opened.schema.find_undirected(undirected)))
