"""From a text file's first lines: its separator, its header if it has one, and its first row.

A general sniffer guesses around a bad row, and cannot tell a header from an edge between names.
Here the columns that a table needs decide, and what stays in doubt is put to the user.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.lines import (
    SPACES,
    Line,
    explaining_errors,
    first_lines,
    is_comment,
    split_line,
)
from distgraph.ingest.mapping import TableSettings, plain
from distgraph.ingest.rows import shorten

_THING = r"(?:node|vertex|gene|protein|entity|interactor|symbol|user|item|id)"
_TAIL = r"(?:[ _.-]?(?:node|vertex))?(?:[ _.-]?id)?"
END_NAMES = {
    "src": re.compile(rf"#?(?:(?:src|source|from|head|subject){_TAIL}|{_THING}[ _.-]?[1a]{_TAIL})"),
    "dst": re.compile(
        rf"(?:dst|dest|destination|target|tgt|to|tail|object){_TAIL}|{_THING}[ _.-]?[2b]{_TAIL}"
    ),
}
"""What headers usually call the two ends of an edge."""
_SEPARATORS = ("\t", ";", ",", SPACES, "|")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_TITLE_LINES = 20
Cells = list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: Cells
    header: Cells
    """The cells of the header line, if there is one."""
    lines_above: int
    """The first row."""
    is_empty: bool
    notes: list[str] = field(default_factory=list)
    numbered: Sequence[int] = ()
    """Without a header: the columns of ids in which the first rows have only numbers."""


def find_dialect(file: Place, settings: TableSettings, required: Sequence[str]) -> Dialect:
    """`required` has the file's own names for the columns that it must have."""
    lines = first_lines(file, settings.skip or 0)
    with explaining_errors(file):
        if settings.names is not None:
            return _without_header(file, lines, settings, required)
        if not lines:
            raise InputError(f"{file} is empty. Give it a header line, or remove it.")
        return _with_header(file, lines, settings, required)


def _with_header(
    file: Place, lines: list[Line], settings: TableSettings, required: Sequence[str]
) -> Dialect:
    top = lines[: _TITLE_LINES if settings.skip is None else 1]
    marks = [settings.separator] if settings.separator else [",", "\t", ";", "|"]
    for separators in (marks, [settings.separator or SPACES]):
        for at, (number, line) in enumerate(top):
            if separators != marks and any(mark in line for mark in ",;|"):
                continue
            separator = max(separators, key=lambda s: _fit(split_line(line, s), required))
            cells = split_line(line, separator)
            titles = (_is_title(above, separator, max(len(cells), 2)) for _, above in top[:at])
            if _fit(cells, required)[0] and cells[0] not in ("#", "%") and all(titles):
                notes = _title_notes(file, top[:at])
                return Dialect(separator, cells, cells, number, at + 1 == len(lines), notes)
    number, line = lines[0]  # the check for required columns then shows it
    separator = max(marks, key=lambda s: len(split_line(line, s)))
    cells = split_line(line, separator)
    return Dialect(separator, cells, cells, number, len(lines) == 1)


def _fit(cells: Cells, required: Sequence[str]) -> tuple[bool, int]:
    return set(required) <= set(map(plain, cells)), len(cells)


def _is_title(line: str, separator: str, least: int) -> bool:
    filled = sum(map(bool, split_line(line, separator)))
    short = filled < least and line.count('"') % 2 == 0
    return is_comment(line) or (short and any(map(str.isalpha, line)))


def _title_notes(file: Place, lines: list[Line]) -> list[str]:
    titles = (line for _, line in lines if not is_comment(line))
    return [f"{file.name}: skipped {shorten(line)!r} as a title." for line in titles]


def _without_header(
    file: Place, lines: list[Line], settings: TableSettings, required: Sequence[str]
) -> Dialect:
    names = list(map(plain, settings.names or ()))
    ends = [
        names.index(name) for name in map(settings.given, ("id", "src", "dst")) if name in names
    ]
    least = max((names.index(name) + 1 for name in required if name in names), default=1)
    comments = [line for line in lines if settings.comments and is_comment(line[1])]
    lines = [line for line in lines if not (settings.comments and is_comment(line[1]))]
    separator = settings.separator or find_separator(lines)
    above, header, notes = settings.skip or 0, [], []
    if settings.skip is None:
        titles = count_titles(lines, separator, least)
        notes, lines = _title_notes(file, lines[:titles]), lines[titles:]
    rows = [split_line(line, separator) for _, line in lines]
    if not rows:
        return Dialect(separator, names, [], above, True, notes)
    if len(rows[0]) < least:
        raise InputError(
            f"{file}, line {lines[0][0]}: {shorten(lines[0][1])!r} has too few cells for "
            f"{', '.join(names[:least])}. Separate them by tabs, commas or spaces."
        )
    if not settings.separator and _holds_both_ends([row[0].split() for row in rows if row]):
        raise InputError(
            f"{file}, line {lines[0][0]}: {shorten(lines[0][1])!r} seems to be separated by both "
            f"spaces and {separator!r}. Use one of them, or set this table's `separator`."
        )
    if settings.skip is None:
        above = lines[0][0] - 1
        doubtful = (
            n for n, line in comments if n <= above and _is_row(line, separator, rows, ends)
        )
        above = next(doubtful, above + 1) - 1  # which the reader will refuse
        shown, verdict = shorten(lines[0][1]), judge_first(rows, ends, stands_apart(lines))
        if verdict == "odd":
            raise InputError(
                f"{file}, line {lines[0][0]}: {shown!r} is unlike the rows below it. For this "
                f"table, set `skip: {lines[0][0]}` if it is a header or a title, or "
                f"`skip: {lines[0][0] - 1}` if it is a row."
            )
        if verdict == "header":
            above, header = lines[0][0], rows.pop(0)
            notes.append(f"{file.name}: skipped {shown!r} as a header.")
        elif verdict == "unsure":
            notes.append(
                f"{file.name}: read {shown!r} as a row. If it is a header, set "
                f"`skip: {lines[0][0]}` for this table."
            )
    width = len(rows[0]) if rows else len(header)
    used = [any(row[at : at + 1] not in ([], [""]) for row in rows) for at in range(width)]
    names = [
        "" if at >= least and not used[at] else names[at] if at < len(names) else f"column {at + 1}"
        for at in range(width)
    ]
    numbered = [at for at in ends if settings.skip is None and are_numbers(rows[:-1], at)]
    return Dialect(separator, names, header, above, not rows, notes, numbered)


def _holds_both_ends(words: list[Cells]) -> bool:
    """Whether a column's cells are two ids each, rather than names with a space in them."""
    if len(words) < 3 or any(len(cell) != 2 for cell in words):
        return False
    firsts, seconds = map(set, zip(*words, strict=True))
    return bool(firsts & seconds) or all(map(is_numeral, firsts | seconds))


def _is_row(comment: str, separator: str, rows: list[Cells], ends: Sequence[int]) -> bool:
    cells = split_line(comment, separator)
    return len(cells) == len(rows[0]) and judge_first([cells, *rows], ends) in ("row", "unsure")


def find_separator(lines: list[Line]) -> str:
    """The one that cuts most lines alike. Spaces win a tie only as in "1 2 0,5"."""

    def merit(separator: str, lines: list[Line]) -> tuple[int, bool]:
        rows = [split_line(line, separator) for _, line in lines]
        if separator == SPACES:  # not as in "1, 2"
            rows = [row for row in rows if not any({c[:1], c[-1:]} & set(",;|") for c in row)]
        widths = Counter(width for row in rows if (width := filled_width(row)) > 1)
        commas = all(re.fullmatch(r"\d+,\d+", "".join(row[2:3])) for row in rows)
        return max(widths.values(), default=0), separator == SPACES and commas and bool(rows)

    # A title may have as many words as a row has cells, so the top votes only if nothing else does.
    body = lines[min(len(lines) // 2, _TITLE_LINES) :][:50]
    best = max(_SEPARATORS, key=lambda separator: merit(separator, body))
    return best if merit(best, body)[0] else max(_SEPARATORS, key=lambda s: merit(s, lines[:50]))


def filled_width(row: Cells) -> int:
    return max((at + 1 for at, cell in enumerate(row) if cell), default=0)


def count_titles(lines: list[Line], separator: str, least: int) -> int:
    """The lines at the top that are too short to be rows, if rows follow."""
    top = enumerate(lines[:_TITLE_LINES])
    return next((at for at, (_, line) in top if not _is_title(line, separator, least)), 0)


def stands_apart(lines: list[Line]) -> bool:
    """Whether a gap follows the first line, as it does a title, and not the second."""
    return len(lines) > 2 and lines[1][0] - lines[0][0] > 1 == lines[2][0] - lines[1][0]


def is_numeral(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def are_numbers(rows: list[Cells], at: int) -> bool:
    cells = [row[at] for row in rows if at < len(row) and row[at]]
    return bool(cells) and all(map(is_numeral, cells))


def judge_first(
    rows: list[Cells], ends: Sequence[int], apart: bool = False
) -> Literal["row", "header", "odd", "unsure"]:
    """Whether the first of some lines is a row like the others. `ends` are the columns of ids."""
    first, rest = rows[0], [row for row in rows if row != rows[0]]  # a header may be repeated
    own = [first[at] for at in ends if at < len(first)]
    others = {row[at] for row in rest for at in ends if at < len(row)}
    forms = set(map(_form, others))
    if others & set(own) - {"0", "1"}:
        return "row"
    if first == list(map(str, range(len(first)))):  # or the header of an unnamed DataFrame
        return "odd" if rest and "0" not in forms else "unsure"
    patterns = END_NAMES.values() if len(own) == 2 else [re.compile(r"(node[ _]?)?id")]
    alike = bool(forms & set(map(_form, own)))
    named = [pattern.fullmatch(plain(cell)) for pattern, cell in zip(patterns, own, strict=False)]
    if named and all(named) and not alike:
        return "header"
    if rest and filled_width(first) != filled_width(rest[0]) == filled_width(rest[-1]):
        return "odd"
    if alike and any(map(str.isdigit, "".join(own))):
        return "row"
    worded = [at for at, cell in enumerate(first) if cell and not is_numeral(cell)]
    if any(are_numbers(rest, at) for at in worded if at not in ends or set(ends) <= set(worded)):
        return "odd"
    shouted = len(others) > 4 and all(map(str.isupper, others))
    if (apart or shouted) and all(re.fullmatch(r"\D*[a-z]\D*", cell) for cell in own):
        return "odd"
    for mark in (r"\d", "[A-Z]"):
        usual = len(others) > 4 and all(re.search(mark, cell) for cell in others)
        if usual and not re.search(mark, "".join(own)):
            return "odd"
    return "unsure" if all(re.fullmatch(r"\D+[12]?", cell) for cell in own) else "row"


def _form(cell: str) -> str:
    """What gene1 and gene27 have in common, or node_a and node_c."""
    return re.sub(r"\d+|(?<=[ _.-])[A-Za-z]$|(?<=[a-z])[A-Z]$", "0", cell)
