"""A batch of rows that knows where it came from, so that errors can point there."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.files import Place

NO_HEADER = -1
"""The `header_line` of a text file whose rows are numbered as its lines."""


@dataclass(frozen=True)
class Rows:
    file: Place
    columns: dict[str, pa.Array]
    """Text is large_string, and nothing is dictionary-encoded."""
    numbers: range | Array
    """Of the rows in their file, from 1."""
    header_line: int | None = None
    """In a text file, whose cells have no types of their own."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """What the file calls the columns that the config maps."""

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, position: int) -> str:
        row = self.numbers[position]
        if self.header_line == NO_HEADER:
            return f"{self.file}, line {row}"
        line = f" (line {row + self.header_line})" if self.header_line else ""
        return f"{self.file}, row {row}{line}"

    def error(self, position: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.where(position)}, column {self._called(column)}: {problem}")

    def refuse(self, bad: Array, column: str, problem: str) -> None:
        """Raise for the first bad row, if any. In `problem`, {} stands for its cell."""
        if bad.any():
            position = int(np.argmax(bad))
            cell = self.columns[column][position].as_py()
            shown = "an empty cell" if cell is None else shorten(repr(cell))
            raise self.error(position, column, problem.replace("{}", shown, 1))

    def wrong_type(self, column: str, wanted: str) -> InputError:
        found = self.columns[column].type
        return InputError(
            f"{self.file}, column {self._called(column)}: it holds {found}. Store {wanted} there."
        )

    def _called(self, column: str) -> str:
        return f"{self.renamed[column]} ({column})" if column in self.renamed else column


def shorten(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:100]}..."


def column_names(file: Place, header: list[str]) -> list[str]:
    """Names without regard to case or spaces. Blank ones are named as pandas would."""
    names = [name.strip().lower() or f"unnamed: {i}" for i, name in enumerate(header)]
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise InputError(
            f"{file} has two columns named {shorten(repeated)!r}, letter case aside. "
            "Rename one. If the first line is not a header, give the table `names` in the config."
        )
    return names
