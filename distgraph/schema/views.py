"""The metapaths through which a model looks at a node type when the user names none."""

from distgraph.schema.graph import Metapath, Schema

MOST_VIEWS = 8
FARTHEST = 3


def default_views(schema: Schema, node_type: str) -> list[Metapath]:
    """Round trips from `node_type`, nearest first: author-paper-author, author-paper-term-...

    Every relation at the type gets a view; farther ones are added up to MOST_VIEWS in all.
    """
    views: list[Metapath] = []
    outward: list[Metapath] = [()]
    for distance in range(FARTHEST):
        found, longer = [], []
        for path in outward:
            here = path[-1].end if path else node_type
            visited = {node_type, *(step.end for step in path)}
            for step in schema.steps_from(here):
                if step.end == here:
                    found.append((*path, step, *schema.reverse(path)))
                elif step.end not in visited:
                    longer.append((*path, step))
                    found.append((*longer[-1], *schema.reverse(longer[-1])))
        views += found[: max(0, MOST_VIEWS - len(views))] if distance else found
        if len(views) >= MOST_VIEWS:
            break
        outward = longer
    return views


def route(schema: Schema, start: str, end: str) -> Metapath | None:
    """A shortest metapath between two node types, if they are connected."""
    routes: dict[str, Metapath] = {start: ()}
    queue = [start]
    for here in queue:
        for step in schema.steps_from(here):
            if step.end not in routes:
                routes[step.end] = (*routes[here], step)
                queue.append(step.end)
    return routes.get(end)
