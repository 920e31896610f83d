"""The last step of a run: describe the staged results, judge them, and make them visible."""

from typing import Any

import msgspec

from distgraph.config import Config, dump_config
from distgraph.errors import WithheldError
from distgraph.files import CONFIG, MANIFEST, METRICS, Place, json_file
from distgraph.output import Output
from distgraph.publishing.gate import objection
from distgraph.publishing.manifest import Manifest, libraries, new_version
from distgraph.publishing.versions import release, results_at
from distgraph.reporting.events import Noted, Observer
from distgraph.reporting.report.pages import draw_if_possible, write_run_report
from distgraph.store.reader import Store
from distgraph.store.transfer import pinned
from distgraph.tasks.base import Task


def publish(
    output: Output,
    config: Config,
    store: Store,
    metrics: dict[str, Any],
    task: Task,
    warm_start: str | None,
    observe: Observer,
) -> None:
    staging, settings = output.staging, config.publish
    (staging / CONFIG).write(dump_config(config).encode())
    (staging / METRICS).write(json_file(metrics))
    if config.monitoring.report:
        draw_if_possible(write_run_report, staging, observe)
    to = pinned(Place.at(settings.to)) if settings.to else None
    earlier = _metrics_in(results_at(to) if to else output.place) if settings.metric else None
    if reason := objection(settings, metrics, earlier):
        raise WithheldError(
            f"The results are withheld: {reason} Any earlier ones stay in place, and these are in "
            f"{output.withhold()}. To release them, run again with publish.gate=false."
        )
    staging.fs.invalidate_cache()
    sizes = staging.fs.find(staging.path, detail=True)
    manifest = Manifest(
        version=new_version(),
        graph=store.manifest.fingerprint,
        inputs=store.manifest.inputs,
        config=msgspec.to_builtins(config),
        libraries=libraries(),
        scorer=task.scoring(),
        trained_before=task.client.view.before,
        warm_start=warm_start,
        files={path.removeprefix(f"{staging.path}/"): i["size"] for path, i in sizes.items()},
    )
    output.publish(json_file(manifest))
    if to:
        release(output.place, manifest, to, settings.keep, output.check_ownership)
        observe(Noted(f"Published version {manifest.version} in {to}."))


def _metrics_in(results: Place) -> dict[str, Any] | None:
    whole = (results / MANIFEST).exists()
    return msgspec.json.decode((results / METRICS).read()) if whole else None
