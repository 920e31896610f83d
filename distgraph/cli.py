"""The command line. Commands import what they need when they run, to keep `--help` quick."""

import atexit
import gc
import json
import os
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from distgraph.errors import InputError, RunError, WithheldError
from distgraph.serving import commands
from distgraph.serving.embedding.command import embed
from distgraph.threads import spin_briefly

if TYPE_CHECKING:
    from distgraph.config import Config

app = typer.Typer(
    help="Train on heterogeneous graphs, in one process or on a Ray cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Config values, as in train.epochs=20."),
]
ConfigFile = Annotated[str, typer.Argument(help="YAML file that describes the run.")]
Retries = Annotated[int, typer.Option(min=0, help="Times to start again if killed.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tables = Annotated[str, typer.Argument(help="Folder or URL that holds nodes/ and edges/.")]
StoreFolder = Annotated[str, typer.Argument(help="Folder or URL of the built graph.")]


@app.command()
def init(
    folder: Annotated[str, typer.Argument(help="Folder or URL that holds the graph's files.")],
    config: Annotated[str, typer.Option(help="The file to write.")] = "run.yaml",
    node_type: Annotated[str, typer.Option(help="What to call nodes that have no type.")] = "node",
) -> None:
    """Summarise your files, and write a config for them."""
    from distgraph.starting.init import init

    init(folder, config, node_type)


@app.command()
def train(config: ConfigFile, overrides: Overrides = None, retries: Retries = 0) -> None:
    """Build the graph, train or resume, evaluate and export."""
    _hand_over(retries, "train", config, overrides)
    from distgraph.config import load_config

    _train(load_config(config, overrides or ()))


commands.register(app)
app.command()(embed)


@app.command()
def sweep(config: ConfigFile, overrides: Overrides = None, retries: Retries = 0) -> None:
    """Compare models, settings and seeds, and select on validation."""
    _hand_over(retries, "sweep", config, overrides)
    from distgraph.reporting.progress import show_progress
    from distgraph.reporting.tables import print_sweep
    from distgraph.sweeps.run import run_sweep

    with show_progress() as observe:
        summary = run_sweep(config, overrides or (), observe)
    print_sweep(summary)
    if failures := summary["failures"]:
        heading = f"Trials that failed: {len(failures)}. The same command tries them again."
        raise RunError("\n".join([heading, *failures]))


@app.command()
def report(
    output: Annotated[str, typer.Argument(help="Folder or URL of a run or a sweep.")],
    points: Annotated[int, typer.Option(min=0, max=5000, help="Most nodes in the t-SNE.")] = 3000,
) -> None:
    """Draw report.html again, from the results."""
    from distgraph.files import Place
    from distgraph.reporting.report.pages import redraw

    for file in redraw(Place.at(output), points):
        print(file)


@app.command()
def rollback(
    folder: Annotated[str, typer.Argument(help="The publish.to of the runs.")],
    version: Annotated[str | None, typer.Argument(help="By default the one before.")] = None,
) -> None:
    """Make an earlier published version the current one."""
    from distgraph.files import Place
    from distgraph.publishing.versions import roll_back

    print(f"The current version is now {roll_back(Place.at(folder), version)}.")


@app.command()
def plan(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Check tables and config, and estimate disk, memory and traffic."""
    from distgraph import planning
    from distgraph.config import load_config
    from distgraph.reporting.progress import show_progress
    from distgraph.reporting.tables import print_plan

    with show_progress() as observe:
        estimates = planning.plan(load_config(config, overrides or ()), observe)
    if as_json:
        print(json.dumps(estimates, indent=2))
    else:
        print_plan(estimates)


@app.command()
def demo(overrides: Overrides = None) -> None:
    """Train on a small generated graph."""
    from distgraph.demo import prepare_demo

    _train(prepare_demo(overrides or ()))


@app.command()
def build(
    tables: Annotated[str, typer.Argument(help="Folder or URL of the tables, or a YAML config.")],
    store: Annotated[str | None, typer.Argument(help="Folder or URL of the built graph.")] = None,
    shards: Annotated[int | None, typer.Option(min=1, help="Number of shards.")] = None,
    memory: Annotated[str | None, typer.Option(help="Memory budget, such as 2GiB.")] = None,
    unknown_ids: Annotated[
        str | None, typer.Option(help="Edges to ids that a node table lacks: refuse or drop.")
    ] = None,
    missing_features: Annotated[
        str | None, typer.Option(help="Empty or non-finite features: refuse, zero or mean.")
    ] = None,
    actors: Annotated[
        int | None, typer.Option(min=0, help="Ray actors that share the work.")
    ] = None,
) -> None:
    """Turn tables into a sharded store."""
    from distgraph.building.build import build_store
    from distgraph.building.settings import GraphSettings
    from distgraph.reporting.events import ignore, stages_to
    from distgraph.reporting.progress import show_progress
    from distgraph.reporting.tables import print_store
    from distgraph.settings import parse_section

    options = {"store": store, "memory": memory}
    options |= {"unknown_ids": unknown_ids, "missing_features": missing_features}
    given = {key: value for key, value in options.items() if value is not None}
    if tables.endswith((".yaml", ".yml")):
        from distgraph.config import load_config
        from distgraph.warm_start import warm_started

        if store and "=" in store.partition("/")[0]:
            raise InputError(f"build takes a store after the config, not {store!r}. Remove it.")
        config = load_config(tables, [f"graph.{key}={value}" for key, value in given.items()])
        settings: GraphSettings = warm_started(config, ignore)[0].graph
        shards = shards or config.cluster.shards
        actors = config.cluster.build_actors if actors is None else actors
    else:
        settings = parse_section({"tables": tables, **given}, GraphSettings, "graph")
    with show_progress() as observe, ExitStack() as stack:
        executor = None
        if actors or (actors is None and "RAY_ADDRESS" in os.environ):
            from distgraph.cluster_settings import ClusterSettings
            from distgraph.distributed.build import shared_build
            from distgraph.distributed.cluster import connected

            cluster = ClusterSettings(workers=actors or 1)
            stack.enter_context(connected(cluster))
            executor = stack.enter_context(shared_build(settings, actors, cluster.wait_seconds))
        built = build_store(settings, shards or 1, progress=stages_to(observe), executor=executor)
    print_store(built.manifest)


@app.command()
def info(store: StoreFolder, as_json: AsJson = False) -> None:
    """Describe a store."""
    from distgraph.files import Place
    from distgraph.reporting.tables import describe_store, print_store
    from distgraph.store.manifest import read_manifest

    manifest = read_manifest(Place.at(store))
    if as_json:
        print(json.dumps(describe_store(manifest), indent=2))
    else:
        print_store(manifest)


@app.command()
def dataset(
    name: Annotated[str, typer.Argument(help="Such as dblp or imdb.")],
    tables: Tables,
    source: Annotated[str | None, typer.Option(help="A local copy, to avoid the download.")] = None,
) -> None:
    """Write a public data set as tables."""
    from distgraph.datasets import write_dataset

    print(write_dataset(name, tables, source))


def _hand_over(retries: int, command: str, config: str, overrides: list[str] | None) -> None:
    """With retries, a child process runs the command, and this one only watches it."""
    if retries:
        from distgraph.supervision import supervise

        raise typer.Exit(supervise([command, "--", config, *(overrides or ())], retries))


def _train(config: "Config") -> None:
    from distgraph.pipeline import run
    from distgraph.reporting.progress import show_progress
    from distgraph.reporting.tables import print_results

    leading = os.environ.get("RANK", "0") == "0"  # torchrun starts this command once a worker
    with show_progress(enabled=leading) as observe:
        metrics = run(config, observe)
    if leading:
        print_results(metrics, config.output)


def _spare_full_collections() -> None:
    """torch and Numba bring half a million lasting objects. Python would search them all for
    garbage several times while they load and again at exit, which is a third of a short command."""
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)


def main() -> None:
    _spare_full_collections()
    spin_briefly()
    try:
        app(prog_name="distgraph")
    except Exception as error:
        from distgraph.store.transfer import storage_errors

        if not isinstance(error, (InputError, RunError, *storage_errors())):
            raise
        print(f"Error: {error}", file=sys.stderr)
        refused = isinstance(error, InputError | PermissionError | NotADirectoryError)
        sys.exit(2 if refused else 3 if isinstance(error, WithheldError) else 1)
