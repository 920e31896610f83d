"""The files that a config's `graph` section stands for."""

from dataclasses import replace

from distgraph.building.recognition import recognise
from distgraph.building.settings import GraphSettings
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.ingest.discovery import LAYOUT, Inputs, check_folder, discover
from distgraph.ingest.folders import contents


def find_inputs(settings: GraphSettings, tables: Place) -> Inputs:
    """Edge lists and GATNE's files need no mapping."""
    check_folder(tables)
    names = {child.name.lower() for child in contents(tables)}
    if settings.edges is not None or settings.nodes is not None or names & {"nodes", "edges"}:
        return discover(tables, settings.nodes, settings.edges)
    layout = recognise(tables)
    if not layout.is_certain:
        raise InputError(
            f"{tables} has no edge tables in edges/. Run `distgraph init` on it, for a config that "
            f"maps its files and columns, or arrange it as {LAYOUT}."
        )
    inputs = discover(tables, layout.nodes, layout.edges)
    weighted = any("weight" in (files.settings.names or ()) for files in inputs.edges.values())
    note = f"Read as {layout.description}{', with a third column as weight' * weighted}."
    return replace(inputs, notes=[note, *inputs.notes])
