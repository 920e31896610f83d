"""Self-training: once validation stalls, the model also learns its own sharpened guesses."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from distgraph.arrays import Array, Nodes, chunks
from distgraph.nn.group import Group
from distgraph.nn.handover import put
from distgraph.sampling.keys import derive_key, shuffled
from distgraph.tasks.base import MOST_VALIDATED, Epoch
from distgraph.tasks.classes.labels import Labels
from distgraph.tasks.nodes.task import OUTPUTS_AT_ONCE

ROUND_STEPS = 10
"""The steps without a better validation figure before the first round, and between rounds."""
SHARPNESS = 2.0
GUESSES = 4
"""The classes kept for each node, so that memory does not grow with their number."""
BALANCINGS, MOST_BALANCING = 20, 3.0


class SelfTraining(nn.Module):
    """Each round draws a pool of nodes outside the training set and guesses their classes.

    Guesses are probabilities, not the likeliest class: a near tie would otherwise be broken by
    rounding, which differs between layouts. Checkpoints hold the buffers, and the pool follows
    from them.
    """

    classes: torch.Tensor
    chances: torch.Tensor
    first_epoch: torch.Tensor
    """0 until the first round."""
    round_step: torch.Tensor
    plain: torch.Tensor
    """The figure and the Macro-F1 of the best epoch before the first round."""

    def __init__(self, labels: Labels, ratio: int, group: Group) -> None:
        super().__init__()
        self._labels, self._ratio, self._group = labels, ratio, group
        self._others = len(labels.codes) - len(labels.train)
        size = min(self._others, ratio * min(len(labels.train), MOST_VALIDATED))
        shape = size, min(GUESSES, len(labels.classes))
        saved = bool(ratio)
        self.register_buffer("classes", torch.zeros(shape, dtype=torch.int64), saved)
        self.register_buffer("chances", torch.zeros(shape), saved)
        self.register_buffer("first_epoch", torch.tensor(0), saved)
        self.register_buffer("round_step", torch.tensor(0), saved)
        self.register_buffer("plain", torch.tensor([torch.inf, 0], dtype=torch.float64), saved)
        self.pool: Nodes = np.empty(0, np.int32)

    def draw(self, examples: int, key: int) -> Array:
        """The places in the pool of the nodes that join a global batch."""
        size = min(self._ratio * examples, len(self.pool))
        return np.sort(shuffled(derive_key(key, "pool"), 0, size, len(self.pool)))

    def loss(self, logits: torch.Tensor, places: Array) -> torch.Tensor:
        rows = put(places, logits.device)
        return -(self.chances[rows] * logits.log_softmax(1).gather(1, self.classes[rows])).sum()

    def vetted(self, figure: float, macro_f1: float) -> float:
        """The figure to minimise. A self-trained epoch cannot win if it classifies worse."""
        best, its_f1 = self.plain.tolist()
        if not self.first_epoch and figure < best:
            self.plain[0], self.plain[1] = figure, macro_f1
        return max(figure, best) if self.first_epoch and macro_f1 < its_f1 else figure

    def begin_epoch(self, epoch: Epoch, logits: Callable[[Nodes], torch.Tensor]) -> bool:
        """Start a round if one is due. `logits` gives the model's for some nodes. Collective."""
        waited = epoch.step - int(self.round_step) if self.first_epoch else epoch.stalled
        due = waited >= ROUND_STEPS and len(self.classes) > 0
        if due:
            self.first_epoch.fill_(int(self.first_epoch) or epoch.number)
            self.round_step.fill_(epoch.step)
        if due or (self.first_epoch and not len(self.pool)):
            self.draw_pool(epoch.seed)
        if due:
            self._guess(logits, epoch.most_embedded)
        return due

    @torch.no_grad()
    def _guess(self, logits: Callable[[Nodes], torch.Tensor], most: int) -> None:
        size, group = min(most, OUTPUTS_AT_ONCE // len(self._labels.classes)), self._group
        scores, classes = [], []
        for nodes in chunks(self.pool, size):
            best = logits(group.share(nodes)).topk(self.classes.shape[1])
            scores.append(group.concatenate(best.values.numpy(force=True)))
            classes.append(group.concatenate(best.indices.numpy(force=True)))
        self.classes.copy_(torch.from_numpy(np.concatenate(classes)))
        self.chances.copy_(self._balanced(np.concatenate(scores), np.concatenate(classes)))

    def draw_pool(self, seed: int) -> None:
        """That of the current round."""
        train, key = self._labels.train, derive_key(seed, int(self.round_step), "pool")
        ranks = np.sort(shuffled(key, 0, len(self.classes), self._others))
        skipped = np.searchsorted(train - np.arange(len(train)), ranks, side="right")
        self.pool = (ranks + skipped).astype(np.int32)

    def _balanced(self, scores: Array, classes: Array) -> torch.Tensor:
        """Sharpened guesses with about the training set's share of each class. Sharpening alone
        would feed the large classes on the small ones, round after round."""
        labels, count = self._labels, len(self._labels.classes)
        wanted = np.bincount(labels.codes[labels.train], minlength=count) / len(labels.train)
        odds = np.exp(SHARPNESS * (scores - scores[:, :1]).astype(np.float64))
        favour = np.zeros(count)
        for _ in range(BALANCINGS):
            chances = odds * np.exp(favour)[classes]
            chances /= chances.sum(1, keepdims=True)
            found = np.bincount(classes.ravel(), chances.ravel(), count) / len(classes)
            favour += np.log((wanted + 1e-9) / (found + 1e-9))
            favour = favour.clip(-MOST_BALANCING, MOST_BALANCING)
        return torch.from_numpy(chances)
