"""Works out what the files of a folder hold, from their names, headers and first rows."""

import fnmatch
import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from distgraph.building.looks import Look, edge_ends, look_at, node_key
from distgraph.building.naming import (
    PREFIXED_KEY,
    entity_of,
    is_key,
    named_ends,
    relation_column,
    table_name,
)
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest import dialect
from distgraph.ingest.discovery import EACH, check_folder, is_relation_name
from distgraph.ingest.folders import (
    ENDING,
    contents,
    find_splits,
    is_folder,
    stem,
)
from distgraph.ingest.limits import check_relation_count
from distgraph.ingest.mapping import Name, TableSettings, plain

ANY_TYPE = "node"


@dataclass
class Layout:
    """Values for graph.nodes and graph.edges. None stands for the folder of that name."""

    description: str
    nodes: dict[str, TableSettings] | None = None
    edges: dict[str, TableSettings] | None = None
    is_certain: bool = False
    """Otherwise roles were guessed from the names of columns, and the user should see them."""
    unread: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def recognise(folder: Place, node_type: str = ANY_TYPE) -> Layout:
    """`node_type` is the name for nodes whose files give none."""
    check_folder(folder)
    if not is_folder(folder):
        raise InputError(f"{folder} is a file. Name a folder that holds only the graph's files.")
    children = contents(folder)
    check_relation_count(len(children), folder)
    usual = {c.name.lower(): c for c in children if is_folder(c)}
    if "edges" in usual:
        places = [p for name in ("nodes", "edges") if name in usual for p in contents(usual[name])]
        looks = [look for place in places if (look := look_at(place))]
        if all(map(_is_usual, looks)):
            return Layout("tables in nodes/ and edges/", is_certain=True)
        return _from_headers(folder, looks, node_type)
    tables = [c for c in children if ENDING.search(c.name) or c.name.lower() in usual]
    files = [c for c in tables if not is_folder(c)]
    # Beside files, a folder is more often a run's output than a table.
    found = (look_at(place, tolerant=place not in files) for place in tables)
    looks = [look for look in found if look]
    if not looks:
        raise InputError(
            f"{folder} holds no tables. Name a folder of Parquet, CSV or TSV files, or of edge "
            "lists that end in .txt or .edgelist; text may be gzipped."
        )
    layout = _splits(folder, looks, node_type) or _edge_lists(looks, children, node_type)
    layout = layout or _from_headers(folder, looks, node_type)
    seen = [look.place for look in looks]
    layout.doubts = [look.doubt for look in looks if look.doubt]
    layout.unread += [child.name for child in children if child not in seen]
    return layout


def _is_usual(look: Look) -> bool:
    names = set(map(plain, look.header or ()))
    if look.place.parent.name.lower() == "nodes":
        return "id" in names
    return {"src", "dst"} <= names and is_relation_name(stem(look.place))


def _splits(folder: Place, looks: list[Look], node_type: str) -> Layout | None:
    """Files called train, valid and test are parts of one table, not relations."""
    splits = find_splits(folder)
    own = [look for look in looks if look.place in splits.values()]
    train = next((look for look in own if look.place == splits.get("train")), None)
    held_out = {look.width for look in own if look is not train}
    if not train and len(own) < 2:
        return None
    if (not train or train.width == 3) and held_out <= {4} and not all(k.header for k in own):
        layout = Layout("GATNE's text layout", is_certain=True)
        name, table = f"{node_type}__{EACH}__{node_type}", TableSettings(layout="gatne")
    elif held_out and (found := _edge_table(train or own[0], [], node_type)):
        layout, (name, table) = Layout("one table, with a file for each split"), found
        name = re.sub("(?i)__(train|valid)__", "__to__", name)
        labelled = table.names and train and held_out == {train.width + 1}
        names = [*table.names, "exists"] if table.names and labelled else table.names
        table = replace(table, layout="splits", names=names)
    elif held_out:
        raise InputError(f"The splits in {folder} hold no two columns that look like edges' ends.")
    else:
        return None
    layout.edges = {name: replace(table, path=".")}
    for look in looks:
        if stem(look.place).lower() == "feature":  # whose first line is its size
            features = TableSettings(path=look.place.name, names=["id"], skip=1)
            layout.nodes = {node_type: features}
        elif (key := node_key(look)) and key[0] in name.split("__")[::2] and look not in own:
            table = TableSettings(path=look.place.name, columns=_mapping(id=key[1]))
            layout.nodes, layout.is_certain = {**(layout.nodes or {}), key[0]: table}, False
        elif look not in own:
            layout.unread.append(look.place.name)
    return layout


def _edge_lists(looks: list[Look], children: list[Place], node_type: str) -> Layout | None:
    """Files without a header, or all with the same."""
    plain_lists = [look for look in looks if _is_edge_list(look)]
    if any(look.header is None for look in looks):
        if len(plain_lists) < len(looks) or any(is_relation_name(stem(k.place)) for k in looks):
            return None
        settings = _without_header(looks)
        if "relation" in (settings.names or ()):
            return None
    elif len(looks) > 1 and len({tuple(map(plain, look.header or ())) for look in looks}) == 1:
        header = looks[0].header or []
        ends = edge_ends(looks[0], [])
        if not ends or relation_column(header, ends) or is_relation_name(stem(looks[0].place)):
            return None
        if not named_ends(header) and all(map(PREFIXED_KEY.fullmatch, ends)):
            return None
        settings = TableSettings(columns=_mapping(src=ends[0], dst=ends[1]))
    else:
        return None
    layout = Layout("edge lists, one relation a file", is_certain=not settings.columns)
    endings = {look.place.name.removeprefix(stem(look.place)) for look in looks}
    # A pattern lets other things, such as a run's output, come to lie beside the files.
    ending = endings.pop() if len(endings) == 1 else "" if "" in endings else ".*"
    named = [child for child in children if fnmatch.fnmatchcase(child.name, f"*{ending}")]
    if len(named) == len(looks):
        layout.edges = {f"{node_type}__{EACH}__{node_type}": replace(settings, path=f"*{ending}")}
    else:
        layout.edges = {
            f"{node_type}__{table_name(k.place)}__{node_type}": replace(settings, path=k.place.name)
            for k in looks
        }
    return layout


def _is_edge_list(look: Look) -> bool:
    return look.width > 1 if look.header is None else named_ends(look.header) == look.header[:2]


def _without_header(looks: list[Look]) -> TableSettings:
    third = [row[2] for look in looks for row in look.rows if any(row[2:3])]
    if sum(map(dialect.is_numeral, third)) > len(third) / 2:
        signed = any(cell.startswith("-") for cell in third)
        return TableSettings(names=["src", "dst"] if signed else ["src", "dst", "weight"])
    rows = [row for row in looks[0].rows if dialect.filled_width(row) == 3]
    if len(looks) == 1 and looks[0].width == 3 and len(rows) > 1:
        # Triples: the relation is the column with fewest values.
        at = min((1, 2, 0), key=lambda at: len({row[at] for row in rows}))
        if not rows[0][at].startswith("{"):  # NetworkX's attributes
            return TableSettings(names=[*["src", "dst"][:at], "relation", *["src", "dst"][at:]])
    return TableSettings(names=["src", "dst"])


def _from_headers(folder: Place, looks: list[Look], node_type: str) -> Layout:
    nodes: dict[str, TableSettings] = {}
    edges: dict[str, TableSettings] = {}
    unread = []
    paths = {look.place: look.place.path.removeprefix((folder / "").path) for look in looks}
    for look in looks:
        if key := node_key(look):
            name, column = key
            name = node_type if name in ("node", "vertex", "vertice") else name
            table = TableSettings(path=paths[look.place], columns=_mapping(id=column))
            if nodes.setdefault(name, table) is not table:
                unread.append(paths[look.place])
    for look in (look for look in looks if not node_key(look)):
        name, table = _edge_table(look, list(nodes), node_type) or ("", TableSettings())
        table = replace(table, path=paths[look.place])
        if not name or edges.setdefault(name, table) is not table:
            unread.append(paths[look.place])
    if not edges:
        raise InputError(
            f"No table in {folder} has two columns that look like the ends of edges. Call them src "
            "and dst, or map them in a config, under graph.edges."
        )
    linked = {name for table in edges for name in table.split("__")[::2]}
    unread += [str(table.path) for name, table in nodes.items() if name not in linked]
    nodes = {name: table for name, table in nodes.items() if name in linked}
    return Layout("tables, mapped by the names of their columns", nodes, edges, unread=unread)


def _edge_table(look: Look, types: list[str], node_type: str) -> tuple[str, TableSettings] | None:
    only = types[0] if len(types) == 1 else node_type
    src, name, dst = only, table_name(look.place), only
    if look.header is None:
        if look.width < 2:
            return None
        settings = _without_header([look])
        name = EACH if "relation" in (settings.names or ()) else name
    elif ends := edge_ends(look, types):
        kinds = [entity_of(end) if is_key(end) else plain(end) for end in ends]
        typed = all(is_key(end) or plain(end) in (*types, "user", "item") for end in ends)
        if named_ends(look.header) or not typed:
            kinds = [only, only]
        (src, dst), columns = kinds, _mapping(src=ends[0], dst=ends[1])
        relation = relation_column(look.header, ends)
        if relation and not is_relation_name(stem(look.place)):
            name, columns = EACH, columns | {"relation": relation}
        settings = TableSettings(columns=columns)
    else:
        return None
    named = is_relation_name(stem(look.place))
    return stem(look.place) if named else f"{src}__{name}__{dst}", settings


def _mapping(**columns: str) -> dict[str, Name]:
    return {role: column for role, column in columns.items() if plain(column) != role}
