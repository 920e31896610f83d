"""From a sweep file to its summary: check, run what is missing, select."""

import os
import time
from collections.abc import Sequence

from distgraph.config import ConfigSource
from distgraph.errors import InputError
from distgraph.reporting.events import Noted, Observer
from distgraph.reporting.report.pages import draw_if_possible, write_sweep_report
from distgraph.reporting.standings import describe
from distgraph.sweeps.checks import check_design
from distgraph.sweeps.design import read_design
from distgraph.sweeps.folder import SweepFolder, check_folder
from distgraph.sweeps.schedule import is_spread, run_single, run_spread
from distgraph.sweeps.summary import Standings, Summary
from distgraph.sweeps.trial import Outcome, Trial

SECONDS_BETWEEN_SUMMARIES = 5


def run_sweep(source: ConfigSource, overrides: Sequence[str], observe: Observer) -> Summary:
    """Trials that fail are listed in the summary."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise InputError("A sweep starts its own workers. Run it without torchrun.")
    design = read_design(source, overrides)
    settings = design.settings
    check_folder(design.output)
    candidates = check_design(design, observe)
    cluster = candidates[0].config.cluster
    spread = is_spread(cluster, max(c.shards for c in candidates), settings.parallel)
    # Systems that come to the same config share their trials.
    trials = {trial.name: trial for c in candidates for trial in c.trials}
    labels = {trial.name: c.variant.label for c in candidates for trial in c.trials}
    outcomes = {name: found for name, t in trials.items() if (found := t.earlier_outcome())}
    missing = [trial for name, trial in trials.items() if name not in outcomes]
    standings = Standings(design, candidates, outcomes)
    folder = SweepFolder(design.output, settings.keep)
    folder.write(standings)
    written = time.monotonic()
    observe(Noted(f"Trials: {len(trials)}, of which {len(outcomes)} finished earlier."))

    def ended(trial: Trial, outcome: Outcome) -> None:
        nonlocal standings, written
        outcomes[trial.name] = outcome
        standings = Standings(design, candidates, outcomes)
        score = outcome.scores.get(standings.select or "")
        result = "finished" if score is None else f"{standings.select} {score:.4f}"
        which = f"{labels[trial.name]}, {describe({'seed': trial.seed} | trial.repeat)}"
        observe(Noted(f"[{len(outcomes)}/{len(trials)}] {which}: {outcome.error or result}"))
        folder.thin(standings)
        if time.monotonic() - written >= SECONDS_BETWEEN_SUMMARIES:
            folder.write(standings)
            written = time.monotonic()

    if missing and spread:
        run_spread(missing, cluster, ended, observe)
    elif missing:
        run_single(missing, cluster, settings.parallel, ended, observe)
    folder.thin(standings)
    summary = folder.write(standings)
    draw_if_possible(write_sweep_report, design.output, observe)
    standings.check_metrics()
    return summary
