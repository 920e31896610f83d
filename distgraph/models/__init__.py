"""The models, by the name that `model.name` gives them. Each is imported when it is asked for."""

import pkgutil
import sys
from pathlib import Path

from distgraph.errors import InputError, suggestion
from distgraph.models.base import Model

MODELS = {
    "deepwalk": "deepwalk:DeepWalk",
    "gat": "gat:Gat",
    "gatne": "gatne:Gatne",
    "gcn": "gcn:Gcn",
    "han": "han:Han",
    "herec": "herec:HeRec",
    "hgt": "hgt:Hgt",
    "magnn": "magnn:Magnn",
    "metapath2vec": "metapath2vec:Metapath2Vec",
    "mne": "mne:Mne",
    "mv-hetgnn": "mv_hetgnn.model:MvHetGnn",
    "node2vec": "node2vec:Node2Vec",
    "r-gcn": "r_gcn:RGcn",
    "r-graphsage": "r_graphsage:RGraphSage",
    "rahmen": "rahmen:Rahmen",
}


def find_model(name: str) -> type[Model]:
    """One of `MODELS`, or the user's own as `module:Class`."""
    if name in MODELS:
        return pkgutil.resolve_name(f"{__name__}.{MODELS[name]}")
    if ":" not in name:
        raise InputError(f"Config key model.name cannot be {name!r}. {suggestion(name, MODELS)}")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # last, so that it hides no installed package
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Config key model.name is {name!r}, which cannot be imported: {error}. Write it as "
            "module:Class, with the module installed or in the working directory."
        ) from None
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise InputError(
            f"Config key model.name is {name!r}, which is not a model. "
            "Name a subclass of distgraph.models.base.Model."
        )
    return found
