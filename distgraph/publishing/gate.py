"""The quality gate: whether new results are good enough to replace the earlier ones."""

from collections.abc import Mapping
from typing import Any

from distgraph.errors import suggestion
from distgraph.publishing.settings import PublishSettings
from distgraph.reporting.scores import flat_scores, is_loss

Metrics = Mapping[str, Any]


def objection(settings: PublishSettings, metrics: Metrics, earlier: Metrics | None) -> str | None:
    """Why the results must be withheld. A figure that is missing or not a number never passes."""
    name = settings.metric
    if not name or not settings.gate:
        return None
    scores = flat_scores(metrics)
    if name not in scores:
        return f"this run has no figure {name!r} for publish.metric. {suggestion(name, scores)}"
    value, sign = scores[name], -1 if is_loss(name) else 1
    if settings.worst is not None and not sign * value >= sign * settings.worst:
        return f"{name} is {value:.6g}, which is worse than publish.worst, {settings.worst:g}."
    allowed = settings.max_drop
    if allowed is None and settings.worst is None:
        allowed = 0.0
    before = flat_scores(earlier).get(name) if earlier else None
    if allowed is not None and before is not None and not sign * (before - value) <= allowed:
        return f"{name} went from {before:.6g} to {value:.6g}, and publish.max_drop is {allowed:g}."
    return None
