"""What the names of files and columns suggest about their roles."""

import re

from distgraph.files import Place
from distgraph.ingest import dialect
from distgraph.ingest.folders import (
    stem,
)
from distgraph.ingest.mapping import plain

RELATION = re.compile(
    r"rel(ation)?([ _]?(type|name))?|(edge[ _]?|e|event[ _]?|interaction[ _]?)?type"
    r"|layer|tissue|predicate|event|action"
)
_KEY = re.compile(r"(.*?)[ _.-]?id")
PREFIXED_KEY = re.compile(r"(.+?)(?:[ _.-](?i:id)|(?<=[a-z])I[dD])")
NOT_KEYS = ("weight", "split", "exists", "time", "label")


def named_ends(header: list[str]) -> list[str] | None:
    found = [
        next((c for c in header if plain(c) == role), None)
        or next((c for c in header if pattern.fullmatch(plain(c))), None)
        for role, pattern in dialect.END_NAMES.items()
    ]
    ends = [cell for cell in found if cell]
    return ends if len(ends) == 2 else None


def relation_column(header: list[str], ends: list[str]) -> str | None:
    return next((c for c in header if c not in ends and RELATION.fullmatch(plain(c))), None)


def is_key(column: str) -> bool:
    return plain(column) == "id" or bool(PREFIXED_KEY.fullmatch(column.strip()))


def entity_of(column: str) -> str:
    key = _KEY.fullmatch(plain(column))
    return _word(key[1]) if key else plain(column)


def table_name(place: Place) -> str:
    return _word(stem(place)) or "edge"


def _word(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text).strip("_")


def singular(name: str) -> str:
    return re.sub(r"(?<!s)s$", "", re.sub(r"^dim_", "", name.lower()))
