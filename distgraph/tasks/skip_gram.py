"""Skip-gram on random walks: a node's embedding predicts the nodes near it in a walk.

An example is one walk. It is drawn when its batch is, so pairs are never listed or stored.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch.nn.functional import softplus

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.nn.group import Group
from distgraph.nn.pairs import pair_dots
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key
from distgraph.sampling.stages import Learned, Stage, unchanged
from distgraph.sampling.walks import Bias, random_walks
from distgraph.schema.graph import Metapath, Relation, Step
from distgraph.schema.metapaths import parse_metapath
from distgraph.settings import Positive
from distgraph.tasks.base import Batch, Embeddings, Losses
from distgraph.tasks.links.pairs import split_by_size
from distgraph.tasks.links.protocol import Few, LinkSettings
from distgraph.tasks.links.scorers import PlainScorer
from distgraph.tasks.links.seeds import gather_seeds
from distgraph.tasks.links.task import LinkTask

WHOLE_PAIRS, SAMPLED_PAIRS = 65_536, 8192
"""About the pairs in a batch of the default size."""


class SkipGramSettings(LinkSettings, frozen=True, kw_only=True):
    metapaths: list[str | list[str]] = msgspec.field(default_factory=list)
    walks_per_node: Few = 1
    walk_steps: Few = 9
    window: Few = 2
    negatives: Few = 5
    weighted: bool = False
    p: Positive = 1.0
    q: Positive = 1.0


class Window(NamedTuple):
    """Pairs between two phases of a path."""

    step: Step
    """The step that leaves the centres. Its relation picks their embedding."""
    centres: Nodes
    context_type: str
    contexts: Nodes
    """[pairs, 1 + negatives]: the real context first."""


class SkipGram(LinkTask):
    settings_type = SkipGramSettings
    all_relations_by_default = True
    featureless = ("ids", "structural")
    learning_rate = 0.002
    table_pace = 15.0

    def __init__(self, settings: SkipGramSettings, client: ShardClient, group: Group) -> None:
        super().__init__(settings, client, group)
        self._paths = self._choose_paths()
        self._bias = Bias(settings.p, settings.q, settings.weighted)
        self._bias.check(client.store, self._paths)
        self._starts = [
            np.flatnonzero(self.client.degrees(path[0])).astype(np.int32) for path in self._paths
        ]
        self._sizes = [len(starts) * settings.walks_per_node for starts in self._starts]
        self.count_examples(self._sizes)

    @classmethod
    def embedded_types(cls, settings: Any, client: ShardClient) -> list[str]:
        paths = (parse_metapath(text, client.schema) for text in settings.metapaths)
        walked = {step.start for path in paths for step in path}
        return sorted({*super().embedded_types(settings, client), *walked})

    def attach(self, width: int, relations: Sequence[Relation]) -> None:
        self.make_scorer(PlainScorer("cosine", self.targets, width, relations), features=False)
        self.stages = [
            Stage(f"context/{kind}", kind, (Learned(width, 0.0),), unchanged)
            for kind in self.node_types
        ]

    def batch_size(self, given: int | None, *, whole: bool) -> int:
        pairs = 2 * self.settings.walk_steps * min(self.settings.window, self.settings.walk_steps)
        return given or max(1, (WHOLE_PAIRS if whole else SAMPLED_PAIRS) // pairs)

    def train_batch(self, examples: Array, key: int) -> Batch:
        walks = split_by_size(examples, self._sizes)
        windows = [
            window
            for path, starts, numbers in zip(self._paths, self._starts, walks, strict=True)
            for window in self._windows(path, starts, numbers, derive_key(key, "walks", *path))
        ]
        centres = gather_seeds(
            self.client, self.node_types, [(w.step.start, w.centres) for w in windows]
        )
        contexts = gather_seeds(
            self.client, self.node_types, [(w.context_type, w.contexts) for w in windows]
        )
        rows = [
            self.scorer.plain.rows(slots, w.step.relation)
            for w, slots in zip(windows, centres.slots, strict=True)
        ]
        targets = np.concatenate(rows), np.concatenate(contexts.slots)
        lookups = {stage: contexts.nodes[stage.node_type] for stage in self.stages}
        newcomers = self.newcomers(key)
        return Batch(
            centres.nodes, len(targets[0]), targets, centres.repeats, lookups, newcomers=newcomers
        )

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        centres, contexts = batch.targets
        vectors = torch.cat([embeddings[kind] for kind in self.node_types]).flatten(0, -2)
        table = torch.cat([embeddings[stage.name] for stage in self.stages])
        dots = pair_dots(vectors, np.repeat(centres, contexts.shape[1]), table, contexts.ravel())
        # The offset is the logit of a pair being real, which the vectors then need not encode.
        logits = dots.view(contexts.shape) - np.log(self.settings.negatives)
        return {"task": (softplus(logits).sum() - logits[:, 0].sum(), batch.size)}

    def _choose_paths(self) -> list[Metapath]:
        schema = self.client.schema
        paths = {parse_metapath(text, schema): text for text in self.settings.metapaths}
        for path, text in paths.items():
            if path[0].start != path[-1].end:
                raise InputError(
                    f"Metapath {text!r} in task.metapaths cannot be repeated, because it does not "
                    f"end at {path[0].start!r}. Make it a round trip."
                )
        if paths:
            return list(paths)
        steps = [
            s
            for kind in self.node_types
            for s in schema.steps_from(kind)
            if s.relation in self.targets
        ]
        return [(s,) if s.start == s.end else (s, s.back()) for s in steps]

    def _windows(self, path: Metapath, starts: Nodes, numbers: Array, key: int) -> Iterator[Window]:
        settings, period = self.settings, len(path)
        numbers = numbers[self.nearby_share(path[0].start, starts[numbers % max(1, len(starts))])]
        repetitions, positions = np.divmod(numbers, max(1, len(starts)))
        walks = random_walks(
            self.client, starts[positions], path, settings.walk_steps, key, self._bias, repetitions
        )
        places = np.arange(settings.walk_steps + 1)
        at, near = np.nonzero(np.abs(places[:, None] - places) <= settings.window)
        at, near = at[at != near], near[at != near]
        phases = at % period * period + near % period
        for phase in np.unique(phases).tolist():
            slots = np.flatnonzero(phases == phase)
            centres, contexts = walks[:, at[slots]], walks[:, near[slots]]
            real = (centres >= 0) & (contexts >= 0)
            pairs = (numbers[:, None] * len(phases) + slots)[real]
            counters = pairs[:, None] * (1 + settings.negatives) + np.arange(1 + settings.negatives)
            kind = path[phase % period].start
            drawn = self.negatives.draw(kind, derive_key(key, "negatives"), counters)
            drawn[:, 0] = contexts[real]
            yield Window(path[phase // period], centres[real], kind, drawn)
