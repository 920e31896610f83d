"""Write the inputs of commands.py: a data set cut down, as it is, and ten times as large.

python benchmarks/command_inputs.py dblp|lastfm|tissue-ppi tiny|real|tenfold TABLES FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

COPIES, CROSSING, KEPT_IN_LAYER, TINY_NODES, TINY_LAYERS = 10, 0.1, 0.9, 300, 3
HUBS = {"conference", "tag"}
"""The copies share these types' nodes, whose degrees therefore grow tenfold."""
ASKED, NEW = 1000, 100
random = np.random.default_rng(0)


def ends(name):
    src, _, dst = name.removeprefix("edges/").split("__")
    return {"src": src, "dst": dst}


def is_edges(name):
    return name.startswith("edges/")


def replaced(table, **columns):
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})


def tiny(tables):
    """The nodes of each type that have the most edges."""
    edges = [name for name in tables if is_edges(name)]
    tables = {name: t for name, t in tables.items() if name not in edges[TINY_LAYERS:]}
    seen = {}
    for name in edges[:TINY_LAYERS]:
        for end, kind in ends(name).items():
            seen.setdefault(kind, []).append(tables[name][end].to_numpy())
    kept = {k: np.argsort(-np.bincount(np.concatenate(v)))[:TINY_NODES] for k, v in seen.items()}

    def cut(name, table):
        columns = ends(name) if is_edges(name) else {"id": name.removeprefix("nodes/")}
        return table.filter(np.all([np.isin(table[c], kept[k]) for c, k in columns.items()], 0))

    return {name: cut(name, table) for name, table in tables.items()}


def linked_copies(tables):
    """Ten times the nodes and edges, with text ids. A tenth of the edges join two copies."""

    def named(kind, ids, copies):
        copies = np.broadcast_to(0 if kind in HUBS else copies, len(ids))
        parts = pa.array(copies).cast(pa.string()), ids.combine_chunks().cast(pa.string())
        return pc.binary_join_element_wise(kind, *parts, ":")

    def copy(name, table, number):
        if not is_edges(name):
            return replaced(table, id=named(name.removeprefix("nodes/"), table["id"], number))
        crosses, (src, dst) = random.random(len(table)) < CROSSING, ends(name).values()
        far = np.where(crosses, random.integers(COPIES, size=len(table)), number)
        return replaced(
            table, src=named(src, table["src"], number), dst=named(dst, table["dst"], far)
        )

    def joined(name, table):
        count = 1 if name.removeprefix("nodes/") in HUBS else COPIES
        return pa.concat_tables(copy(name, table, n) for n in range(count))

    return {name: joined(name, table) for name, table in tables.items()}


def more_layers(tables):
    """Ten times the relations, over the same nodes. Each lacks a tenth of its source's edges."""
    return {
        "edges/{0}__{1}_{3}__{2}".format(*name.removeprefix("edges/").split("__"), n): table.filter(
            random.random(len(table)) < KEPT_IN_LAYER
        )
        for name, table in tables.items()
        for n in range(COPIES)
    }


def write(folder, tables, *, csv=False):
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if csv and is_edges(name):
            pyarrow.csv.write_csv(table, folder / f"{name}.csv")
        else:
            pq.write_table(table, folder / f"{name}.parquet")


def write_questions(folder, tables, relation):
    """Pairs to score, and new nodes that each copy a known node's features and edges."""
    edges, kind = tables[relation], ends(relation)["src"]
    src, dst = (edges[end].take(random.integers(len(edges), size=ASKED)) for end in ("src", "dst"))
    pyarrow.csv.write_csv(pa.table({"src": src, "dst": dst}), folder / "pairs.csv")
    models = src.unique()[:NEW]

    def renamed(table, column):
        table = table.filter(pc.is_in(table[column], models))
        table = table.select([c for c in table.column_names if c not in ("label", "split")])
        ids = table[column]
        if pa.types.is_integer(ids.type):
            return replaced(table, **{column: pc.add(ids, 10**9)})
        return replaced(table, **{column: pc.binary_join_element_wise("new", ids, ":")})

    new = {relation: renamed(edges, "src")}
    if f"nodes/{kind}" in tables:
        new[f"nodes/{kind}"] = renamed(tables[f"nodes/{kind}"], "id")
    write(folder / "new", new)


def main(dataset, size, source, folder):
    files = sorted(Path(source).glob("*/*.parquet"))
    tables = {f"{file.parent.name}/{file.stem}": pq.read_table(file) for file in files}
    if size == "tiny":
        tables = tiny(tables)
    elif size == "tenfold":
        tables = more_layers(tables) if dataset == "tissue-ppi" else linked_copies(tables)
    write(Path(folder, "tables"), tables, csv=size == "tenfold")
    asked = "listens_to" if dataset == "lastfm" else ""
    write_questions(Path(folder), tables, next(n for n in tables if is_edges(n) and asked in n))


if __name__ == "__main__":
    main(*sys.argv[1:])
