"""A sweep's output: its summary, the best config, and which trials keep their large files."""

import msgspec

from distgraph.config import dump_config
from distgraph.errors import InputError
from distgraph.files import SWEEP_SUMMARY, Place, json_file
from distgraph.reporting.report.pages import sweep_report
from distgraph.sweeps.summary import Standings, Summary
from distgraph.sweeps.trial import MARK, remove_bulk

BEST, TRIALS = "best.yaml", "trials"


def check_folder(place: Place) -> None:
    if place.fs.isfile(place.path):
        raise InputError(f"Config key output is {place}, which is a file. Name a folder.")
    clashes = {child.name for child in place.children()} & {
        SWEEP_SUMMARY,
        BEST,
        TRIALS,
        sweep_report(place).name,
    }
    if clashes and not (place / TRIALS / MARK).exists():
        raise InputError(
            f"Config key output is {place}, which holds a {min(clashes)} that no sweep wrote and "
            "that this one would replace. Name another folder."
        )


class SweepFolder:
    def __init__(self, place: Place, keep: str) -> None:
        self.place, self._keep = place, keep
        self._thinned: set[str] = set()
        (place / TRIALS / MARK).open_for_writing().close()

    def write(self, standings: Standings) -> Summary:
        summary = standings.summary()
        (self.place / SWEEP_SUMMARY).write(json_file(summary))
        if standings.best:
            config = standings.best.candidate.config
            alone = msgspec.structs.replace(config, output=str(self.place / "best"))
            (self.place / BEST).write(dump_config(alone).encode())
        else:
            (self.place / BEST).remove()
        return summary

    def thin(self, standings: Standings) -> None:
        """Only the first trial of a setting that is selected, or may yet be, stays whole."""
        if self._keep == "all":
            return
        hopeful = [row for row in standings.rows if None in row.outcomes]
        selected = [row or standings.systems[name][0] for name, row in standings.selected.items()]
        kept = {row.candidate.trials[0].name for row in hopeful + selected if self._keep != "none"}
        finished = {
            trial.name
            for row in standings.rows
            for trial, outcome in zip(row.candidate.trials, row.outcomes, strict=True)
            if outcome and not outcome.error
        }
        for name in finished - kept - self._thinned:
            remove_bulk(self.place / TRIALS / name)
            self._thinned.add(name)
