"""The files that make up one table."""

import fnmatch
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

import msgspec

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.mapping import TableSettings, plain
from distgraph.ingest.part import PartFile

_PARQUET = r"(\.(snappy|gz|gzip|zstd))?\.(parquet|parq|pq)"
_TEXT = r"\.(csv|tsv|txt|tab|dat|edgelist|edges|el|ncol)"
ENDING = re.compile(rf"({_PARQUET}|({_TEXT})+(\.gz)?|\.gz)$", re.IGNORECASE)
_PROSE = re.compile(
    r"(readme|licen[cs]e)(\.(txt|rst))?|.*\.(md|ya?ml)|thumbs\.db|desktop\.ini", re.IGNORECASE
)
_LEFTOVER = re.compile(r"\..*|~\$.*|.*\.crc|_(?!.*__)[^.]*|.*_\$folder\$|__MACOSX")
_SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class TableFiles:
    place: Place
    """The file, or the folder of parts."""
    parts: list[PartFile]
    settings: TableSettings = field(default_factory=TableSettings)

    @property
    def has_relations(self) -> bool:
        """Whether a column says which relation each row belongs to."""
        return "relation" in map(plain, [*self.settings.columns, *(self.settings.names or ())])


def is_parquet(file: Place) -> bool:
    if "." not in file.name:  # as Hive and Athena name their parts
        return file.fs.cat_file(file.path, start=0, end=4) == b"PAR1"
    return file.name.lower().endswith((".parquet", ".parq", ".pq"))


def is_folder(place: Place) -> bool:
    return place.fs.isdir(place.path)


def stem(place: Place) -> str:
    return ENDING.sub("", place.name)


def contents(folder: Place) -> list[Place]:
    children = folder.children()
    if any(child.name == "_delta_log" for child in children):
        raise InputError(
            f"{folder} is a Delta table, whose files may hold deleted rows. Export plain Parquet."
        )
    return [c for c in children if not (_LEFTOVER.fullmatch(c.name) or _PROSE.fullmatch(c.name))]


def matches(place: Place) -> list[Place]:
    """What a folder holds, or what a pattern such as layers/*.txt names, or the file itself."""
    if place.exists():
        return contents(place) if is_folder(place) else [place]
    found = [c for c in contents(place.parent) if fnmatch.fnmatchcase(c.name, place.name)]
    if not found:
        raise InputError(
            f"There is no {place}. Correct the table's `path`, which starts at graph.tables."
        )
    return found


def table_files(place: Place, settings: TableSettings | None = None) -> TableFiles:
    """`place` is a file, a folder of parts or a pattern."""
    settings = settings or TableSettings()
    if settings.layout:
        return split_files(place, find_splits(place), settings)
    found = matches(place)
    if found == [place]:
        return TableFiles(place, [PartFile(place)], settings)
    parts = [part for child in found for part in _parts(child, settings, {})]
    if not parts:
        raise InputError(f"{place} holds no Parquet or CSV files. Add them or remove it.")
    return TableFiles(place, parts, settings)


def check_ending(place: Place) -> None:
    if not ENDING.search(place.name) and "." in place.name and not is_folder(place):
        raise InputError(
            f"{place} is not named like a table. Give it the ending .parquet, .csv, .tsv or .txt "
            "that fits its content, with .gz if it is compressed, or move it away."
        )


def _parts(
    place: Place, settings: TableSettings, constants: dict[str, str | None]
) -> list[PartFile]:
    if not is_folder(place):
        check_ending(place)
        return [PartFile(place, constants)]
    key, equals, value = place.name.partition("=")
    if equals and settings.asks_for(column := plain(unquote(key))):
        cell = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        constants = constants | {column: cell}
    return [part for child in contents(place) for part in _parts(child, settings, constants)]


def find_splits(folder: Place) -> dict[str, Place]:
    found: dict[str, Place] = {}
    for file in contents(folder):
        name = re.sub("^(val|validation|dev)$", "valid", stem(file).lower())
        if name in _SPLITS and found.setdefault(name, file) != file:
            raise InputError(f"{found[name]} and {file} are both the {name} split. Remove one.")
    return found


def split_files(folder: Place, splits: dict[str, Place], settings: TableSettings) -> TableFiles:
    """GATNE's have lines of `relation src dst`, to which valid and test add 1 or 0."""
    if not splits:
        raise InputError(f"{folder} has no train.txt, valid.txt or test.txt. Correct the path.")
    if settings.layout == "gatne" and settings.names is None:
        settings = msgspec.structs.replace(settings, names=["relation", "src", "dst", "exists"])
    exists = {"exists": "1"} if "exists" in (settings.names or ()) else {}
    parts = [
        part
        for split in sorted(splits, key=_SPLITS.index)
        for part in _parts(splits[split], settings, {"split": split, **exists})
    ]
    return TableFiles(folder, parts, settings)
