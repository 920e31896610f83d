"""Works out what the files of a folder hold, from their names, headers and first rows."""

import fnmatch
import re
import statistics
from dataclasses import dataclass, field

from msgspec.structs import replace

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest import dialect
from distgraph.ingest.discovery import EACH, check_folder, is_relation_name
from distgraph.ingest.folders import (
    ENDING,
    contents,
    find_splits,
    is_folder,
    is_parquet,
    stem,
    table_files,
)
from distgraph.ingest.limits import check_relation_count
from distgraph.ingest.lines import explaining_errors, first_lines, is_comment, split_line
from distgraph.ingest.mapping import Name, TableSettings, plain
from distgraph.ingest.parquet import ParquetPart
from distgraph.ingest.rows import shorten

ANY_TYPE = "node"
_RELATION = re.compile(
    r"rel(ation)?([ _]?(type|name))?|(edge[ _]?|e|event[ _]?|interaction[ _]?)?type"
    r"|layer|tissue|predicate|event|action"
)
_KEY = re.compile(r"(.*?)[ _.-]?id")
_PREFIXED_KEY = re.compile(r"(.+?)(?:[ _.-](?i:id)|(?<=[a-z])I[dD])")
_NOT_KEYS = ("weight", "split", "exists", "time", "label")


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


@dataclass(frozen=True)
class _Look:
    place: Place
    header: list[str] | None
    rows: list[list[str]]
    doubt: str | None = None

    @property
    def width(self) -> int:
        return _usual_width(self.rows) if self.rows else len(self.header or ())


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
        looks = [look for place in places if (look := _look(place))]
        if all(map(_is_usual, looks)):
            return Layout("tables in nodes/ and edges/", is_certain=True)
        return _from_headers(folder, looks, node_type)
    tables = [c for c in children if ENDING.search(c.name) or c.name.lower() in usual]
    files = [c for c in tables if not is_folder(c)]
    # Beside files, a folder is more often a run's output than a table.
    found = (_look(place, tolerant=place not in files) for place in tables)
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


def _look(place: Place, tolerant: bool = False) -> _Look | None:
    try:
        files = table_files(place)
    except InputError:
        if tolerant:
            return None
        raise
    part = files.parts[0]
    keys = re.findall(r"/([^/=]+)=[^/]*(?=/)", part.place.path.removeprefix(place.path))
    if is_parquet(part.place):
        return _Look(place, [*ParquetPart(part, TableSettings()).header, *keys], [])
    lines = first_lines(part.place)
    remarks = [line for line in lines if is_comment(line[1])]
    if not (lines := [line for line in lines if not is_comment(line[1])]):
        return None
    with explaining_errors(part.place):
        separator = dialect.find_separator(lines)
        rows = [split_line(line, separator) for _, line in lines]
        titles = dialect.count_titles(lines, separator, max(_usual_width(rows), 2))
        # An index column has no name, which leaves its header short too.
        titles = next((at for at in range(titles) if _has_known_names(rows[at:])), titles)
        lines, rows = lines[titles:], rows[titles:]
        above = [split_line(line, separator) for number, line in remarks if number < lines[0][0]]
    if above and len(above[-1]) == len(rows[0]) > 2 and _named_ends(above[-1]):
        return _Look(place, [*above[-1], *keys], rows)  # such as #node1, node2, score
    ends = range(min(len(rows[0]), 2))
    verdict = dialect.judge_first(rows, ends, dialect.stands_apart(lines))
    if verdict == "header" or _has_known_names(rows):
        return _Look(place, [*rows[0], *keys], rows[1:])
    if verdict != "odd":
        return _Look(place, None, rows)
    doubt = (
        f"Took {shorten(lines[0][1])!r} in {place.name} for a header, as it is unlike the rows. "
        "If it is a row, replace `columns` in the config by `names: [src, dst], skip: 0`."
    )
    return _Look(place, [*rows[0], *keys], rows[1:], doubt)


def _usual_width(rows: list[list[str]]) -> int:
    return statistics.mode(map(dialect.filled_width, reversed(rows)))


def _has_known_names(rows: list[list[str]]) -> bool:
    first, below = rows[0], {cell for row in rows[1:] for cell in row}
    keys = [cell for cell in first if plain(cell) == "id" or _PREFIXED_KEY.fullmatch(cell)]
    named = {"src", "dst"} <= set(map(plain, first)) or (len(first) > 2 and _named_ends(first))
    return bool(keys or named) and not below & {*keys, *(_named_ends(first) or ())}


def _is_usual(look: _Look) -> bool:
    names = set(map(plain, look.header or ()))
    if look.place.parent.name.lower() == "nodes":
        return "id" in names
    return {"src", "dst"} <= names and is_relation_name(stem(look.place))


def _splits(folder: Place, looks: list[_Look], node_type: str) -> Layout | None:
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
        elif (key := _node_key(look)) and key[0] in name.split("__")[::2] and look not in own:
            table = TableSettings(path=look.place.name, columns=_mapping(id=key[1]))
            layout.nodes, layout.is_certain = {**(layout.nodes or {}), key[0]: table}, False
        elif look not in own:
            layout.unread.append(look.place.name)
    return layout


def _edge_lists(looks: list[_Look], children: list[Place], node_type: str) -> Layout | None:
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
        ends = _ends(looks[0], [])
        if not ends or _relation_column(header, ends) or is_relation_name(stem(looks[0].place)):
            return None
        if not _named_ends(header) and all(map(_PREFIXED_KEY.fullmatch, ends)):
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
            f"{node_type}__{_name(k.place)}__{node_type}": replace(settings, path=k.place.name)
            for k in looks
        }
    return layout


def _is_edge_list(look: _Look) -> bool:
    return look.width > 1 if look.header is None else _named_ends(look.header) == look.header[:2]


def _without_header(looks: list[_Look]) -> TableSettings:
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


def _from_headers(folder: Place, looks: list[_Look], node_type: str) -> Layout:
    nodes: dict[str, TableSettings] = {}
    edges: dict[str, TableSettings] = {}
    unread = []
    paths = {look.place: look.place.path.removeprefix((folder / "").path) for look in looks}
    for look in looks:
        if key := _node_key(look):
            name, column = key
            name = node_type if name in ("node", "vertex", "vertice") else name
            table = TableSettings(path=paths[look.place], columns=_mapping(id=column))
            if nodes.setdefault(name, table) is not table:
                unread.append(paths[look.place])
    for look in (look for look in looks if not _node_key(look)):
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


def _node_key(look: _Look) -> tuple[str, str] | None:
    """The type, and the column of ids."""
    header, own = look.header or [], _singular(_name(look.place))
    folder = look.place.parent.name.lower()
    if not header or folder == "edges" or _named_ends(header) or is_relation_name(stem(look.place)):
        return None
    keys = {_entity(cell): cell for cell in header if _is_key(cell)}
    if folder == "nodes":
        return stem(look.place), keys.get("") or keys.get(own) or next(filter(None, header))
    foreign = [entity for entity in keys if entity and not own.endswith(entity)]
    if len(foreign) > 1:
        return None
    entity = next((e for e in keys if e and own.endswith(e)), "" if "" in keys else None)
    if entity is not None:
        return entity or own, keys[entity]
    return (foreign[0], keys[foreign[0]]) if foreign else None


def _edge_table(look: _Look, types: list[str], node_type: str) -> tuple[str, TableSettings] | None:
    only = types[0] if len(types) == 1 else node_type
    src, name, dst = only, _name(look.place), only
    if look.header is None:
        if look.width < 2:
            return None
        settings = _without_header([look])
        name = EACH if "relation" in (settings.names or ()) else name
    elif ends := _ends(look, types):
        kinds = [_entity(end) if _is_key(end) else plain(end) for end in ends]
        typed = all(_is_key(end) or plain(end) in (*types, "user", "item") for end in ends)
        if _named_ends(look.header) or not typed:
            kinds = [only, only]
        (src, dst), columns = kinds, _mapping(src=ends[0], dst=ends[1])
        relation = _relation_column(look.header, ends)
        if relation and not is_relation_name(stem(look.place)):
            name, columns = EACH, columns | {"relation": relation}
        settings = TableSettings(columns=columns)
    else:
        return None
    named = is_relation_name(stem(look.place))
    return stem(look.place) if named else f"{src}__{name}__{dst}", settings


def _ends(look: _Look, types: list[str]) -> list[str] | None:
    header = [cell for cell in look.header or () if cell and plain(cell) not in _NOT_KEYS]
    keys = [cell for cell in header if (_is_key(cell) and _entity(cell)) or plain(cell) in types]
    if len(keys) > 2:  # one may be the table's own, as order_id is
        keys = [key for key in keys if not _singular(_name(look.place)).endswith(_entity(key))]
        keys.sort(key=lambda key: _entity(key) not in types)
    others = [cell for cell in header if not _RELATION.fullmatch(plain(cell))]
    short = others[:2] if 2 <= len(others) <= 3 and not any(map(_is_key, others)) else None
    return _named_ends(header) or (keys[:2] if len(keys) > 1 else short)


def _named_ends(header: list[str]) -> list[str] | None:
    found = [
        next((c for c in header if plain(c) == role), None)
        or next((c for c in header if pattern.fullmatch(plain(c))), None)
        for role, pattern in dialect.END_NAMES.items()
    ]
    ends = [cell for cell in found if cell]
    return ends if len(ends) == 2 else None


def _relation_column(header: list[str], ends: list[str]) -> str | None:
    return next((c for c in header if c not in ends and _RELATION.fullmatch(plain(c))), None)


def _mapping(**columns: str) -> dict[str, Name]:
    return {role: column for role, column in columns.items() if plain(column) != role}


def _is_key(column: str) -> bool:
    return plain(column) == "id" or bool(_PREFIXED_KEY.fullmatch(column.strip()))


def _entity(column: str) -> str:
    key = _KEY.fullmatch(plain(column))
    return _word(key[1]) if key else plain(column)


def _name(place: Place) -> str:
    return _word(stem(place)) or "edge"


def _word(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text).strip("_")


def _singular(name: str) -> str:
    return re.sub(r"(?<!s)s$", "", re.sub(r"^dim_", "", name.lower()))
