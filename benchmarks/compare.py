"""Time distgraph beside DGL and PyG, and write the table in docs/benchmarks.md.

    python benchmarks/compare.py TABLES --dgl PYTHON --pyg PYTHON [--rounds 3] [--only JOB ...]

TABLES come from peers/make_graph.py, and each PYTHON from an environment file in peers/.
The systems take turns, so that a change in the machine's speed meets them all. A peer's slower
routes run only in the first round. Figures are medians over the rounds, by the wall clock.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import runs
import sampling
from runs import Timing

import distgraph

PAGE = runs.HERE.parent / "docs" / "benchmarks.md"
HEADER = [
    "",
    "distgraph",
    "DGL 2.3",
    "PyG 2.7",
    "Times (range)",
    "Target",
    "Peak MiB, in that order",
]
STEPS, PEER_STEPS = 50, 20
ROUTES = {
    "sample": {
        "dgl": ["to_block32", "to_block", "fused", "graphbolt"],
        "pyg": ["hetero", "bipartite"],
    },
    "walk": {"dgl": ["random_walk"], "pyg": ["metapath2vec", "bipartite"]},
    "train": {"dgl": ["dataloader", "graphbolt"], "pyg": ["spmm", "scatter"]},
    "mv-hetgnn": {"dgl": ["to_block32"], "pyg": ["spmm"]},
    "rahmen": {"dgl": ["dataloader"], "pyg": ["spmm"]},
}
# A job's label, model, dropout and job in the peers' scripts.
TRAINING = {
    "sage": ("R-GraphSAGE", "r-graphsage", 0, "train"),
    "mv-hetgnn": ("MV-HetGNN", "mv-hetgnn", 0.4, "mv-hetgnn"),
    "rahmen": ("RAHMeN", "rahmen", 0.2, "rahmen"),
    "mv-hetgnn-plain": ("MV-HetGNN without dropout", "mv-hetgnn", 0, "mv-hetgnn"),
    "rahmen-plain": ("RAHMeN without dropout", "rahmen", 0, "rahmen"),
}


class Comparison:
    def __init__(self, options, folder):
        self.options, self.tables, self.folder = options, options.tables, folder

    def sample(self):
        labels = ["Sampling PAP, million edges", "Sampling PAPAP, million edges"]
        rounds = self.in_turn(partial(self.our_sampling, slice(2)), "sample", ["PAP", "PAPAP"])
        return [row(label, [each[n] for each in rounds], 5) for n, label in enumerate(labels)]

    def walk(self):
        rounds = self.in_turn(partial(self.our_sampling, slice(2, 3)), "walk")
        return [row("Walks, million steps", [each[0] for each in rounds], 8)]

    def train(self, label, model, dropout, job):
        def ours():
            return [self.our_training(f"model.name={model}", f"model.dropout={dropout}")]

        rounds = self.in_turn(
            ours, job, flags=["--steps", PEER_STEPS, *["--dropout"] * bool(dropout)]
        )
        return [row(f"{label}, seeds", [each[0] for each in rounds], 3)]

    def distribution(self):
        layouts = {
            "One process": partial(self.our_training, cores=2),
            "2 shards and 2 workers": partial(self.our_training, shards=2, cores=2),
        }
        if self.options.parts:
            layouts["DistDGL 2.3, 2 servers and 2 trainers"] = self.distdgl
        rounds = [[time().rate for time in layouts.values()] for _ in range(self.options.rounds)]
        rows = [
            [
                label,
                f"{median(rates[n] for rates in rounds):,.0f}",
                spread([r[n] / r[0] for r in rounds], 2),
            ]
            for n, label in enumerate(layouts)
        ]
        header = ["R-GraphSAGE on two cores", "Seeds a second", "Share of one process (range)"]
        runs.write_table(PAGE, "distribution", header, rows)
        return []

    def in_turn(self, ours, job, cases=(None,), flags=()):
        """For each round and case: the timings of distgraph, DGL and PyG."""
        routes, rounds = dict(ROUTES[job]), []
        for _ in range(self.options.rounds):
            systems = [ours()]
            for name in routes:
                tried = {route: self.peer(name, job, route, cases, flags) for route in routes[name]}
                best = [max(tried, key=lambda r, n=n: tried[r][n].rate) for n in range(len(cases))]
                systems.append([tried[route][n] for n, route in enumerate(best)])
                routes[name] = list(dict.fromkeys(best))
            rounds.append(list(zip(*systems, strict=True)))
            print(job, *flags, routes, rounds[-1], flush=True)
        return rounds

    def peer(self, name, job, route, cases, flags):
        found = runs.peer(
            getattr(self.options, name), name, self.tables, job, "--route", route, *flags
        )
        unit, mib = (1, found["peak_rss_mib"]) if found["unit"] == "seeds" else (1e6, 0)
        return [Timing(found.get(case, found)["units_per_wall_s"] / unit, mib) for case in cases]

    def distdgl(self):
        settings = {"PARTS": self.options.parts, "OMP_NUM_THREADS": "1"}
        arguments = self.options.dgl, "distdgl", self.tables, "train", "--steps", PEER_STEPS
        return Timing(runs.peer(*arguments, cores=2, settings=settings)["units_per_wall_s"], 0)

    def our_training(self, *keys, shards=1, cores=1):
        keys += f"cluster.shards={shards}", f"cluster.workers={shards}"
        return runs.train(self.tables, self.folder / str(shards), STEPS, *keys, cores=cores)

    def our_sampling(self, cases):
        distgraph.set_threads(1)
        rates = sampling.time_all(distgraph.build(self.tables, self.folder / "1"))
        return [Timing(rate, 0) for rate in rates[cases]]


def row(label, rounds, target):
    systems = list(zip(*rounds, strict=True))
    rates = [median(timing.rate for timing in each) for each in systems]
    peaks = [max(timing.mib for timing in each) for each in systems]
    ratios = [ours.rate / max(peer.rate for peer in peers) for ours, *peers in rounds]
    memory = " / ".join(f"{peak:,.0f}" for peak in peaks if peak)
    cells = (f"{rate:,.{int(rate < 1000)}f}" for rate in rates)
    return [label, *cells, spread(ratios, 1), str(target), memory]


def spread(ratios, digits):
    low, middle, high = (f"{pick(ratios):.{digits}f}" for pick in (min, median, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def main():
    jobs = {"sample": Comparison.sample, "walk": Comparison.walk}
    jobs |= {name: lambda c, given=given: c.train(*given) for name, given in TRAINING.items()}
    jobs["distribution"] = Comparison.distribution
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables")
    parser.add_argument("--dgl", required=True)
    parser.add_argument("--pyg", required=True)
    parser.add_argument("--parts", help="adds DistDGL: see peers/time_distdgl.py")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(options, Path(folder))
        for name in options.only:
            if rows := jobs[name](comparison):
                runs.write_table(PAGE, "peers", HEADER, rows)


if __name__ == "__main__":
    main()
