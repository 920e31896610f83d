"""The models that are compared when a config has no `sweep` section."""

from collections.abc import Container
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
TUNED_KEYS = ("learning_rate", "table_learning_rate", "weight_decay", "halve_every")
"""Values that a file chose for one model can ruin another."""


def rival_systems(
    config: Config, model: dict[str, Any], typed: Container[str]
) -> dict[str, dict[str, Any]]:
    """`model` is that section as the user wrote it, and `typed` has the command's keys."""

    def section(name: str) -> dict[str, Any]:
        known = find_model(name).settings_type.__struct_fields__
        return {"name": name} | {k: model[k] for k in SHARED_KEYS if k in model and k in known}

    usual = RIVALS.get(config.task.kind, RIVALS["node-classification"])
    rivals = (name for name in usual if name != config.model.name)
    defaults = {f"train.{key}": None for key in TUNED_KEYS if f"train.{key}" not in typed}
    return {name: {"model": section(name), **defaults} for name in rivals}
