"""Metapaths as users write them: node types and relations joined by hyphens.

`author-paper-author` names types. Where two types are joined in several ways, a relation goes
between them or in their place, with `~` for its reverse: `paper-cites-paper-~cites-paper`.
"""

from collections.abc import Sequence

from distgraph.errors import InputError, suggestion
from distgraph.schema.graph import Metapath, Schema, Step

MetapathText = str | Sequence[str]
"""Names joined by hyphens, or the same names as a list."""
_UNDIRECTED = " Or name the relation in graph.undirected."


def parse_metapath(text: MetapathText, schema: Schema) -> Metapath:
    where = f"Metapath {text!r}"
    steps = [step for kind in schema.node_types for step in schema.steps_from(kind)]
    known = {*schema.node_types, *(name for step in steps for name in _names(step))}
    names = _split(text, known) if isinstance(text, str) else list(text)
    path: list[Step] = []
    here, position = None, 0
    while position < len(names):
        name = names[position]
        position += 1
        if name not in known:
            raise InputError(
                f"{where}: no node type or relation is called {name!r}. "
                f"{suggestion(str(name), known)}"
            )
        if here is None and name in schema.node_types:
            here = name
            continue
        leaving = [step for step in steps if here in (None, step.start)]
        choices = [step for step in leaving if name in _names(step)]
        if choices and position < len(names):
            # A type after a relation says where that relation ends; it is not a further step.
            ending = [step for step in choices if step.end == names[position]]
            choices, position = ending or choices, position + bool(ending)
        choices = choices or [step for step in leaving if step.end == name]
        if len(choices) != 1:
            problem = "is ambiguous" if choices else "is not in the graph"
            options = ", ".join(_spell([step]) for step in choices or leaving) or "no relation"
            raise InputError(
                f"{where}: the step {f'from {here!r} ' if here else ''}to {name!r} {problem}. "
                f"Write one of: {options}.{_UNDIRECTED * (len({s.relation for s in choices}) == 1)}"
            )
        path.append(choices[0])
        here = choices[0].end
    if not path:
        raise InputError(f"{where} has no step. Join two or more node types with hyphens.")
    return tuple(path)


def format_metapath(path: Metapath, schema: Schema) -> str:
    """The text that parses back to `path`, with relations named only where needed."""
    names = [path[0].start]
    for step in path:
        if sum(other.end == step.end for other in schema.steps_from(step.start)) > 1:
            names.append(_names(step)[0])
        names.append(step.end)
    return "-".join(names)


def _names(step: Step) -> tuple[str, str]:
    return f"{'~' * step.reverse}{step.relation.name}", str(step)


def _spell(path: Sequence[Step]) -> str:
    return "-".join([path[0].start, *(f"{_names(step)[0]}-{step.end}" for step in path)])


def _split(text: str, known: set[str]) -> list[str]:
    """Cut at hyphens, except those inside a known name."""
    pieces, names = [piece.strip() for piece in text.split("-")], []
    while pieces:
        sizes = range(len(pieces), 0, -1)
        size = next((size for size in sizes if "-".join(pieces[:size]) in known), 1)
        names.append("-".join(pieces[:size]))
        pieces = pieces[size:]
    return names
