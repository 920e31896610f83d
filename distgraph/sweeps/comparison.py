"""The models that are compared when a config has no `sweep` section."""

from typing import Any

from distgraph.config import Config
from distgraph.models import find_model

RIVALS = {
    "node-classification": ["mv-hetgnn", "han", "hgt", "r-graphsage", "gcn"],
    "link-prediction": ["r-graphsage", "rahmen", "mv-hetgnn", "gcn"],
    "skip-gram": ["rahmen", "r-graphsage", "gatne", "deepwalk"],
}
SHARED_KEYS = ("width", "inputs", "metapaths")
"""They describe the graph and the embedding wanted. Other keys suit only the user's model."""


def rival_systems(config: Config, model: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """`model` is that section as the user wrote it."""

    def section(name: str) -> dict[str, Any]:
        known = find_model(name).settings_type.__struct_fields__
        return {"name": name} | {k: model[k] for k in SHARED_KEYS if k in model and k in known}

    rivals = (name for name in RIVALS[config.task.kind] if name != config.model.name)
    return {name: {"model": section(name)} for name in rivals}
