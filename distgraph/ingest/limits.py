"""Sizes past which input is refused, before it is read any further."""

from distgraph.errors import InputError

MAX_RELATIONS = 2048
MAX_NODE_TYPES = 256
MAX_COLUMNS = 20_000
MAX_LINE_BYTES = 1 << 20
MAX_ID_BYTES = 4096
MAX_NAME_LETTERS = 200


def check_relation_count(count: int, where: object) -> None:
    if count > MAX_RELATIONS:
        raise InputError(
            f"{where} gives more than {MAX_RELATIONS:,} relations, which is the limit. Check that "
            "they are relations, and not ids or the parts of one table, or merge the rare ones."
        )
