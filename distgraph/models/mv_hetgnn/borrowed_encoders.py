"""HAN's and MAGNN's ways to encode a view, which the paper tries in place of the ego graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.functional import elu

from distgraph.models.instance_attention import InstanceAttention, InstanceEncoder
from distgraph.models.mv_hetgnn.encoder import Starts, level_name
from distgraph.nn.attention import GraphAttention
from distgraph.nn.context import Context, Neighbourhood
from distgraph.sampling.stages import Along, Instances, Own, Read, Stage
from distgraph.schema.graph import Metapath, Schema


class OneLevelEncoder(nn.Module):
    """Each view is one stage, with an attention of its own over what it reads."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.width, self.heads, self.dropout = width, heads, dropout
        self.attention = nn.ModuleList()

    def stages(self, name: str, views: Sequence[Metapath], x: Starts) -> list[Stage]:
        stages = []
        for path in views:
            kind = path[0].start
            reads = Own(x(kind)), self._read(path, x)
            self.attention.append(self._new_attention())
            encode = partial(self._encode, path, self.attention[-1])
            stages.append(Stage(level_name(name, path), kind, reads, encode))
        return stages

    def depth(self, _path: Metapath) -> int:
        return 1

    def _read(self, path: Metapath, x: Starts) -> Read:
        raise NotImplementedError

    def _new_attention(self) -> nn.Module:
        raise NotImplementedError

    def _encode(
        self, path: Metapath, attention: nn.Module, context: Context, own: torch.Tensor, read: Any
    ) -> torch.Tensor:
        raise NotImplementedError


class FarEndEncoder(OneLevelEncoder):
    """HAN's: attention over a metapath's far ends. The nodes on the way play no part."""

    def _read(self, path: Metapath, x: Starts) -> Read:
        return Along(path, x(path[-1].end), loop=path[-1].end == path[0].start)

    def _new_attention(self) -> nn.Module:
        return GraphAttention(self.width, self.heads, self.dropout)

    def _encode(
        self,
        _path: Metapath,
        attention: nn.Module,
        context: Context,
        own: torch.Tensor,
        ends: Neighbourhood,
    ) -> torch.Tensor:
        return context.dropout(elu(attention(context, own, ends)), self.dropout)


class InstancesEncoder(OneLevelEncoder):
    """MAGNN's: attention over rotated instances. The heads are averaged to keep the width."""

    def __init__(self, schema: Schema, width: int, heads: int, dropout: float, most: int) -> None:
        super().__init__(width, heads, dropout)
        self.instances, self.most = InstanceEncoder(schema, width), most

    def _read(self, path: Metapath, x: Starts) -> Read:
        return Instances(path, tuple(x(step.end) for step in path), self.most)

    def _new_attention(self) -> nn.Module:
        return InstanceAttention(self.width, self.heads, self.dropout)

    def _encode(
        self,
        path: Metapath,
        attention: nn.Module,
        context: Context,
        own: torch.Tensor,
        steps: Sequence[Neighbourhood],
    ) -> torch.Tensor:
        heads = attention(context, own, self.instances(path, own, steps), steps[0].links)
        return context.dropout(heads.unflatten(1, (self.heads, -1)).mean(1), self.dropout)
