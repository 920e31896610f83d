"""The commands that ask a finished run. Like the others, they import what they need when run."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from distgraph.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from distgraph.serving.questions import Question


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


RunFolder = Annotated[str, typer.Argument(help="The output or publish.to of a finished run.")]
Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Ids of nodes.")]
Nodes = Annotated[str | None, _option("--nodes", "FILE", "A file of ids.")]
Pairs = Annotated[
    str | None, _option("--pairs", "FILE", "A file of src, dst and perhaps relation.")
]
NodeType = Annotated[str | None, _option("--type", "NAME", "The nodes' type, if several fit.")]
Relations = Annotated[list[str] | None, _option("--relation", "NAME", "By default all predicted.")]
TaskName = Annotated[str | None, _option("--task", "NAME", "One of a run's several tasks.")]
Names = Annotated[list[str] | None, _option("--names", "[TYPE=]FILE", "Ids and their symbols.")]
Unknown = Annotated[str, _option("--unknown-ids", "refuse|drop", "Ids that the graph lacks.")]
By = Annotated[str | None, _option("--by", "relation|view", "What to remove.")]
Reasons = Annotated[int | None, typer.Option(min=1, help="Most rows for one prediction.")]
Out = Annotated[str | None, _option("--out", "FILE", "Write a .csv or .parquet file.")]
StoreAt = Annotated[str | None, _option("--store", "FOLDER", "The run's graph, if it has moved.")]


def predict(
    context: typer.Context,
    run: RunFolder,
    ids: Ids = None,
    nodes: Nodes = None,
    pairs: Pairs = None,
    node_type: NodeType = None,
    relation: Relations = None,
    task: TaskName = None,
    names: Names = None,
    unknown_ids: Unknown = "refuse",
    out: Out = None,
    store: StoreAt = None,
) -> None:
    """Give labels for all or some nodes, or scores for pairs."""
    _answer(lambda question: question.predict(), **context.params)


def recommend(
    context: typer.Context,
    run: RunFolder,
    ids: Ids = None,
    nodes: Nodes = None,
    each: Annotated[bool, typer.Option("--all", help="For every node.")] = False,
    k: Annotated[int, typer.Option("-k", "--top", help="Pairs for a node, or overall.")] = 10,
    relation: Relations = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Find a src for each dst.")] = False,
    novel: Annotated[bool, typer.Option("--novel", help="Only pairs in no relation.")] = False,
    approximate: Annotated[bool, typer.Option("--approximate", help="Use an index.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Give the reasons too.")] = False,
    reasons: Reasons = 3,
    by: By = None,
    node_type: NodeType = None,
    task: TaskName = None,
    names: Names = None,
    unknown_ids: Unknown = "refuse",
    out: Out = None,
    store: StoreAt = None,
) -> None:
    """Rank the best new pairs: overall, or for each of some or all nodes."""

    def ask(question: "Question") -> Iterable["pa.Table"]:
        explainer = question.explainer(by, reasons) if explain else None
        manner = {"reverse": reverse, "novel": novel, "approximate": approximate}
        return question.recommend(k, explainer, {}, each=each, **manner)

    _answer(ask, **context.params)


def explain(
    context: typer.Context,
    run: RunFolder,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID [ID]]", help="A node, or a pair.")
    ] = None,
    nodes: Nodes = None,
    pairs: Pairs = None,
    relation: Relations = None,
    reasons: Reasons = None,
    by: By = None,
    node_type: NodeType = None,
    task: TaskName = None,
    names: Names = None,
    unknown_ids: Unknown = "refuse",
    out: Out = None,
    store: StoreAt = None,
) -> None:
    """Rank relations or views by how a score changes when each is removed."""
    if len(ids or ()) > 2 or (ids and pairs):
        raise InputError("Name one node or one pair. For more, use --nodes FILE or --pairs FILE.")
    pair: dict[str, Any] = {"ids": None, "pairs": [ids]} if ids and len(ids) == 2 else {}
    _answer(lambda question: question.explain(by, reasons), **context.params | pair)


def attention(
    run: RunFolder,
    stage: Annotated[str | None, _option("--stage", "NAME", "By default the last.")] = None,
    out: Out = None,
) -> None:
    """Give the mean attention between relations, or over views."""
    from distgraph.files import Place
    from distgraph.publishing.manifest import read_manifest
    from distgraph.publishing.versions import results_at
    from distgraph.serving.attention import attention_table
    from distgraph.serving.writing import check_out, deliver

    place, results = check_out(out, run, ()) if out else None, results_at(Place.at(run))
    read_manifest(results)
    table, note = attention_table(results, stage)
    deliver([table], place)
    print(note, file=sys.stderr)


def register(app: typer.Typer) -> None:
    for command in (predict, recommend, explain, attention):
        app.command()(command)


def _answer(
    ask: Callable[["Question"], Iterable["pa.Table"]],
    *,
    run: str,
    store: str | None,
    out: str | None,
    ids: Sequence[str] | None,
    nodes: str | None,
    names: Sequence[str] | None,
    pairs: str | list[list[str]] | None = None,
    **options: Any,
) -> None:
    """The keywords are a command's parameters."""
    from distgraph.serving.writing import check_out, deliver

    if ids and nodes:
        raise InputError("Give ids or --nodes FILE, not both.")
    files = dict(map(_typed_file, names or ()))
    if None in files and len(names or ()) > 1:
        raise InputError("Write each of several --names as TYPE=FILE.")
    read = [store, nodes, pairs if isinstance(pairs, str) else None, *files.values()]
    place = check_out(out, run, read) if out else None

    from distgraph.allocator import keep_freed_memory
    from distgraph.serving.given import FileName
    from distgraph.serving.questions import Question
    from distgraph.serving.trained import Trained

    keep_freed_memory()
    question = Question(
        Trained(run, store),
        FileName(nodes) if nodes else list(ids or ()) or None,
        pairs=pairs,
        names=files.get(None) or {kind: file for kind, file in files.items() if kind},
        **{name: options[name] for name in ("node_type", "relation", "task", "unknown_ids")},
    )
    deliver(ask(question), place)
    for note in (*question.remarks, *question.notes):
        print(note, file=sys.stderr)


def _typed_file(text: str) -> tuple[str | None, str]:
    kind, equals, file = text.partition("=")
    return (kind, file) if equals and "/" not in kind else (None, text)
