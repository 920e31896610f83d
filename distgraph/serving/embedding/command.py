"""`distgraph embed`. Like the other commands, it imports what it needs when run."""

from typing import Annotated

import typer

from distgraph.errors import InputError
from distgraph.serving.commands import RunFolder, StoreAt


def embed(
    run: RunFolder,
    tables: Annotated[str, typer.Argument(help="Folder or URL with the new nodes and edges.")],
    out: Annotated[str, typer.Option("--out", help="A folder, or a .parquet or .csv file.")],
    whole: Annotated[
        bool, typer.Option("--whole", help="The tables are a complete graph: embed all of it.")
    ] = False,
    store: StoreAt = None,
) -> None:
    """Embed nodes and edges that training never saw."""
    from distgraph.reporting.progress import show_progress
    from distgraph.serving.embedding.embed import embed as run_model
    from distgraph.serving.embedding.embedded import check_folder
    from distgraph.serving.trained import Trained
    from distgraph.serving.writing import check_out, write_tables

    as_file = out.lower().endswith((".parquet", ".csv"))
    place = check_out(out, run, [store, tables]) if as_file else check_folder(out)
    if not as_file:
        check_out(str(place / "embeddings" / "part.parquet"), run, [store])
    with show_progress() as observe:
        embedded = run_model(Trained(run, store), tables, observe, whole=whole)
        if not as_file:
            embedded.write(out)
        elif embedded.counts:
            write_tables(embedded.rows(), place)
        else:
            raise InputError(f"There is nothing to write to {out}. {' '.join(embedded.notes)}")
    for kind, counts in embedded.counts.items():
        print(f"{kind}: {counts['new']:,} new and {counts['known']:,} known nodes")
    print(f"Written to {place}")
