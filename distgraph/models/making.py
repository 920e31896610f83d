"""Make the model that a config names, and hold a user's own to the protocol."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from distgraph.errors import InputError
from distgraph.models import MODELS, find_model
from distgraph.models.base import Model, ModelSettings, Needs
from distgraph.nn.context import Context
from distgraph.sampling.stages import Along, Own, Read, Stage, needed_stages, unchanged
from distgraph.schema.graph import Step

UNKEYED = nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm
"""They would make a node's vector depend on the layout and on its batch, in inference too."""


def make_model(settings: ModelSettings, needs: Needs) -> Model:
    kind = find_model(settings.name)
    if settings.name in MODELS:
        return kind(settings, needs)
    try:
        inspect.signature(kind).bind(settings, needs)
    except TypeError:
        raise _broken(settings, "its __init__ must take (self, settings, needs)") from None
    model = kind(settings, needs)
    for fault in _faults(model, needs):
        raise _broken(settings, fault)
    row = (len(model.relations), model.width) if model.relations else (model.width,)
    rows = dict.fromkeys(model.embeddings.values(), row)
    rows |= {stage: (1,) for term in model.seed_losses.values() for stage in term.values()}
    for stage in needed_stages(model.training_stages()):
        if stage.compute is not unchanged or stage in rows:
            # In place, because other stages' reads hold this one.
            checked = partial(_checked, settings, stage.name, stage.compute, rows.get(stage))
            object.__setattr__(stage, "compute", checked)
    return model


def _faults(model: Model, needs: Needs) -> Iterator[str]:
    """Only the first is meaningful, since later checks rely on the earlier ones."""
    if not hasattr(model, "seed_losses"):
        yield "its __init__ must first call super().__init__(settings, needs)"
    parts = {"embeddings": model.embeddings}
    parts |= {f"seed_losses[{name!r}]": dict(term) for name, term in model.seed_losses.items()}
    for name, stages in parts.items():
        for kind in needs.node_types:
            if not isinstance(stages.get(kind), Stage) or stages[kind].node_type != kind:
                yield f"self.{name}[{kind!r}] must be a Stage of that node type"
        for kind in stages.keys() - set(needs.node_types):
            yield f"self.{name} has {kind!r}, which is not among needs.node_types"
    for name, module in model.named_modules():
        if isinstance(module, UNKEYED):
            yield f"self.{name} is a {type(module).__name__}. Use context.dropout or nn.LayerNorm"
    weights, seen, waiting = set(model.parameters()), dict[str, Stage](), model.training_stages()
    while waiting:
        stage = waiting.pop()
        if stage.name not in seen:
            seen[stage.name] = stage
            yield from (f"stage {stage.name!r} {fault}" for fault in _stage_faults(stage, weights))
            waiting += [read.source for read in stage.reads if hasattr(read, "source")]
        elif seen[stage.name] is not stage:
            yield f"two stages are named {stage.name!r}. Give each its own name"


def _stage_faults(stage: Stage, weights: set[nn.Parameter]) -> Iterator[str]:
    if not isinstance(stage.reads, tuple) or not all(isinstance(r, Read) for r in stage.reads):
        yield "must have a tuple of reads, such as (Own(earlier),)"
    for read in stage.reads:
        if hasattr(read, "source") and not isinstance(read.source, Stage):
            yield f"reads {read.source!r}, which is not a Stage"
        if isinstance(read, Own) and read.source.node_type != stage.node_type:
            yield f"is of another type than {read.source.name!r}, so it must read that with Along"
        if isinstance(read, Along):
            path = read.path
            if not (isinstance(path, tuple) and path and all(isinstance(s, Step) for s in path)):
                yield "must give Along a tuple of steps, such as (step,)"
            if [stage.node_type, *(s.end for s in path)] != [
                *(s.start for s in path),
                read.source.node_type,
            ]:
                yield f"has a path that does not lead from its type to that of {read.source.name!r}"
    if not callable(stage.compute):
        yield "must have a function or a module as its compute"
    compute = getattr(stage.compute, "func", stage.compute)
    module = getattr(compute, "__self__", compute)
    if isinstance(module, nn.Module) and not weights.issuperset(module.parameters()):
        yield "has weights that would never be trained. Keep its module in an nn.ModuleList of self"


def _checked(
    settings: ModelSettings,
    name: str,
    compute: Any,
    row: tuple[int, ...] | None,
    context: Context,
    *given: object,
) -> torch.Tensor:
    values, count = compute(context, *given), len(context.nodes)
    if not isinstance(values, torch.Tensor):
        raise _broken(settings, f"stage {name!r} must return a tensor, not {type(values).__name__}")
    wanted = [count, *(row or values.shape[1:])]
    if list(values.shape) != wanted:
        fault = f"stage {name!r} must return {wanted} for {count} nodes, not {list(values.shape)}"
        raise _broken(settings, fault)
    return values


def _broken(settings: ModelSettings, fault: str) -> InputError:
    return InputError(
        f"The model {settings.name} breaks the protocol: {fault}. See docs/own-model.md."
    )
