"""Sweeps in one process, against single runs."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from graphs import cli, config_for, metrics_in, shop_tables, train
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import multiplex_tables
from own_models import write_models
from scipy.stats import ttest_ind
from table_files import snapshot, write_tables

import distgraph
from distgraph.config import load_config
from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.reporting.standings import verdict
from distgraph.sweeps import trial as trial_module
from distgraph.sweeps.comparison import RIVALS
from distgraph.sweeps.design import read_design
from distgraph.sweeps.space import search_points

SYSTEMS = {"views": {}, "sage": {"model": {"name": "r-graphsage"}, "train.epochs": 6}}


def sweep(config, *overrides):
    return distgraph.sweep(config, "sweep.parallel=1", *overrides, progress=False)


def sweep_config(folder, tables=None, **section):
    return config_for(folder, tables) | {"train": {"epochs": 4}, "sweep": {"seeds": 2, **section}}


def means(summary, metric):
    systems = summary["systems"].items()
    return {name: [s["mean"][metric] for s in system["settings"]] for name, system in systems}


@pytest.fixture
def runs(monkeypatch):
    """The configs that were really trained."""
    trained, run = [], trial_module.run

    def noted(config, observe):
        trained.append(config)
        return run(config, observe)

    monkeypatch.setattr(trial_module, "run", noted)
    return trained


def test_a_grid_gives_the_means_and_spreads_of_single_runs(tmp_path):
    config = sweep_config(tmp_path, systems=SYSTEMS, grid={"model.width": [4, 32]}, seeds=[1, 5])
    summary = sweep(config)
    assert summary == json.loads((tmp_path / "out/sweep.json").read_text())
    del config["sweep"]
    alone = {"views": [], "sage": ["model={name: r-graphsage}", "train.epochs=6"]}
    best = {}
    for name, system in summary["systems"].items():
        valid = []
        for width, setting in zip((4, 32), system["settings"], strict=True):
            given = [*alone[name], f"model.width={width}"]
            singles = [
                train(config, *given, f"train.seed={s}", f"output={tmp_path}/{name}{width}-{s}")
                for s in (1, 5)
            ]
            scores = [single["test"]["macro_f1"] for single in singles]
            assert setting["mean"]["test.macro_f1"] == pytest.approx(statistics.mean(scores))
            assert setting["sd"]["test.macro_f1"] == pytest.approx(statistics.stdev(scores))
            assert all(trial["cpu_seconds"] > 0 for trial in setting["trials"])
            valid.append(statistics.mean(single["valid"]["macro_f1"] for single in singles))
        assert system["selected"] == np.argmax(valid)
        best[name] = max(valid)
    assert summary["best"] == max(best, key=best.get)
    winner = summary["systems"][summary["best"]]
    first = winner["settings"][winner["selected"]]["trials"][0]["scores"]
    assert train(tmp_path / "out/best.yaml")["test"]["macro_f1"] == first["test.macro_f1"]


def test_test_labels_select_nothing(tmp_path):
    tables = shop_tables()
    items = tables["nodes/item.parquet"]
    items["label"] = np.where(items["split"] == "test", np.roll(items["label"], 1), items["label"])
    grid = {"train.epochs": [1, 25]}
    summary = sweep(sweep_config(tmp_path, tables, grid=grid, seeds=1))
    untrained, trained = means(summary, "test.macro_f1")["mv-hetgnn"]
    assert untrained > trained
    assert summary["systems"]["mv-hetgnn"]["selected"] == 1
    by_loss = sweep(sweep_config(tmp_path, tables, grid=grid, seeds=1, select="loss"))
    assert (by_loss["select"], by_loss["systems"]["mv-hetgnn"]["selected"]) == ("valid.loss", 1)


def test_only_what_is_new_or_changed_runs_again(tmp_path, runs):
    config = sweep_config(tmp_path, systems=SYSTEMS)

    def new_runs(*overrides):
        runs.clear()
        sweep(config, *overrides)
        return sorted((run.model.name, run.train.seed) for run in runs)

    assert len(new_runs()) == 4
    assert new_runs() == new_runs("sweep.metrics=[micro_f1]", "train.checkpoint_seconds=5") == []
    assert new_runs("sweep.systems={renamed: {task.split_seed: 0}}") == []
    assert new_runs("sweep.seeds=3") == [("mv-hetgnn", 2), ("r-graphsage", 2)]
    assert new_runs("sweep.systems.new.model={name: han}") == [("han", 0), ("han", 1)]
    assert new_runs("sweep.systems.sage.train.epochs=7") == [("r-graphsage", 0), ("r-graphsage", 1)]
    write_tables(tmp_path / "tables", shop_tables(seed=1))
    assert len(new_runs()) == 4
    assert {run.graph.store for run in runs} == {f"{tmp_path}/out/graph"}


def test_an_edited_model_or_distgraph_runs_again(tmp_path, runs, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write_models(tmp_path, "edited")
    config = sweep_config(tmp_path, seeds=1) | {"model": {"name": "edited_faulty:Signs"}}
    sweep(config), sweep(config)
    base = tmp_path / "edited.py"
    base.write_text(base.read_text().replace("tanh", "relu"))
    sweep(config)
    assert len(runs) == 2
    monkeypatch.setattr("distgraph.sweeps.checks._package_code", lambda: "upgraded")
    sweep(config)
    assert len(runs) == 3


def test_weighted_and_unweighted_systems_do_not_share_trials(tmp_path, runs):
    sweep(sweep_config(tmp_path, seeds=1, systems={"on": {}, "off": {"graph.weighted": False}}))
    assert [run.graph.weighted for run in runs] == [True, False]


def test_a_killed_sweep_resumes_and_a_failing_trial_loses_no_other(tmp_path):
    write_models(tmp_path, "killed", passes=15)
    systems = {"[red]ok\x1b[2J": {"model.name": "killed_faulty:Dies"}}
    systems["../bad"] = {"model.name": "killed_faulty:Raises"}
    config = sweep_config(tmp_path, systems=systems, parallel=1)
    config["train"]["checkpoint_seconds"] = 0
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    assert cli("sweep", "s.yaml", cwd=tmp_path).returncode in (-9, 137)
    [record] = tmp_path.glob("out/trials/*/trial.json")
    written = record.stat().st_mtime_ns

    done = cli("sweep", "s.yaml", cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "'../bad', seed=1: ZeroDivisionError" in done.stderr.splitlines()[-1]
    assert "killed_faulty.py, line" in done.stderr.splitlines()[-1]
    assert record.stat().st_mtime_ns == written
    summary = json.loads((tmp_path / "out/sweep.json").read_text())
    [setting] = summary["systems"]["[red]ok\x1b[2J"]["settings"]
    assert (summary["best"], len(summary["failures"])) == ("[red]ok\x1b[2J", 2)
    assert "\x1b" not in done.stdout + done.stderr
    [row] = [line for line in done.stdout.splitlines() if "│ [red]ok" in line]
    mean, sd = (100 * setting[kind]["test.macro_f1"] for kind in ("mean", "sd"))
    assert f"{mean:.2f} ± {sd:.2f}" in row

    resumed = metrics_in(tmp_path / "out" / setting["trials"][1]["folder"])
    del config["sweep"]
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        whole = train(config, "model.name=killed:OneHop", "train.seed=1", f"output={tmp_path}/one")
    assert [epoch["loss"] for epoch in resumed["history"]] == [e["loss"] for e in whole["history"]]


def test_an_ordinary_config_compares_models_beside_its_run_and_without_ray(tmp_path):
    config = config_for(tmp_path, model="rahmen") | {"train": {"epochs": 2}}
    train(config)
    before = snapshot(tmp_path / "out")
    code = f"import sys, distgraph; distgraph.sweep({config}); print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
    summary = json.loads((tmp_path / "out/sweep.json").read_text())
    assert list(summary["systems"]) == ["rahmen", *RIVALS["node-classification"]]
    for name, system in summary["systems"].items():
        [setting] = system["settings"]
        assert [trial["seed"] for trial in setting["trials"] if "scores" in trial] == [0, 1, 2]
        folder = tmp_path / "out" / setting["trials"][0]["folder"]
        model = yaml.safe_load((folder / "config.yaml").read_text())["model"]
        assert (model["name"], model["width"]) == (name, 16)
    assert before.items() <= snapshot(tmp_path / "out").items()
    assert (tmp_path / "out/sweep.html").exists()


@pytest.mark.parametrize("kind", ["link-prediction", "skip-gram"])
def test_every_rival_takes_its_task(tmp_path, kind):
    config = config_for(tmp_path, multiplex_tables(60), "rahmen", kind)
    summary = sweep(config, "sweep.seeds=1", "train.epochs=1", "task.target=[a]")
    assert (summary["notes"], summary["select"]) == ([], "valid.auc")
    assert set(summary["systems"]) == {"rahmen", *RIVALS[kind]}


def test_repeats_are_averaged_and_other_splits_are_never_selected_from(tmp_path):
    config = config_for(tmp_path, multiplex_tables(60), "r-graphsage", "link-prediction")
    config |= {"train": {"epochs": 1}, "sweep": {"seeds": 1}}
    config["task"] |= {"target": "a", "folds": 3}
    apart = sweep(config, "sweep.grid.task.fold=[0,1,2]")
    assert (apart["best"], apart["systems"]["r-graphsage"]["selected"]) == (None, None)
    assert "sweep.repeat" in apart["notes"][0]
    together = sweep(config, "sweep.repeat.task.fold=[0,1,2]")
    [mean] = means(together, "test.auc")["r-graphsage"]
    assert mean == pytest.approx(statistics.mean(means(apart, "test.auc")["r-graphsage"]))
    assert together["best"] == "r-graphsage"


def test_systems_may_have_graphs_of_their_own(tmp_path):
    other = write_tables(tmp_path / "other", shop_tables(60))
    config = sweep_config(tmp_path, systems={"a": {}, "b": {"graph.tables": str(other)}}, seeds=1)
    summary = sweep(config)
    folders = [s["settings"][0]["trials"][0]["folder"] for s in summary["systems"].values()]
    sizes = [metrics_in(tmp_path / "out" / f)["history"][0]["examples"] for f in folders]
    assert sizes[0] > sizes[1]
    assert summary["best"] is None
    with pytest.raises(InputError, match="builds different graphs"):
        sweep(config, f"graph.store={tmp_path}/one")


def test_only_the_selected_trials_keep_their_large_files(tmp_path):
    config = sweep_config(tmp_path, systems=SYSTEMS, grid={"model.width": [4, 16]})

    def whole(name):
        return {f"trials/{path.parent.name}" for path in tmp_path.glob(f"out/trials/*/{name}")}

    sweep(config, "sweep.keep=all")
    assert len(whole("embeddings")) == 8
    selected = (s["settings"][s["selected"]] for s in sweep(config)["systems"].values())
    kept = {setting["trials"][0]["folder"] for setting in selected}
    assert whole("embeddings") == whole("checkpoints") == whole("manifest.json") == kept
    sweep(config, "sweep.systems={sage: {model: {name: r-graphsage}, train.epochs: 6}}")
    assert whole("embeddings") == kept
    sweep(config, "sweep.keep=none")
    assert (len(whole("embeddings")), len(whole("metrics.json"))) == (0, 8)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sweep.seed=2", "Did you mean 'sweep.seeds'"),
        ("sweep.grid.model.width=[8,0]", "'views' with model.width=0: Config key model.width"),
        ("sweep.grid.model.width=8", "sweep.grid.model.width cannot be"),
        ("sweep.systems.sage.model.heads=2", "'sage': Unknown config key model.heads"),
        ("sweep.systems.last.model.metapaths=[item-usr-item]", "'last': .*Did you mean 'user'"),
        ("sweep.grid.train.seed=[1,2]", "List the seeds in sweep.seeds"),
        ("sweep.systems.sage.cluster.workers=2", "share cluster.workers"),
        ("sweep.search.space.model.dropout={log: [0, 1]}", "for log both above 0"),
        ("sweep.search.space.model.dropout={normal: [0, 1]}", "The ranges are"),
        ("sweep.search.trials=3", "sweep.search.space is missing"),
        ("sweep.select=test.macro_f1", "only validation may select"),
        ("sweep={grid: {model.width: [8]}, repeat: {model.width: [8]}}", "in two places"),
        ("sweep.grid.train.epochs=[1,2] train.epochs=3", "the command sets too"),
        ("sweep.parallel=2 cluster.workers=2", "run one at a time"),
    ],
)
def test_mistakes_are_found_before_any_trial_runs(tmp_path, runs, override, message):
    overrides = [override] if "{" in override else override.split()
    with pytest.raises(InputError, match=message):
        sweep(sweep_config(tmp_path, shop_tables(30), systems=SYSTEMS), *overrides)
    assert not runs
    assert not (tmp_path / "out/trials").exists()


def test_a_misspelt_metric_costs_no_trial(tmp_path, runs):
    config = sweep_config(tmp_path, shop_tables(30))
    with pytest.raises(InputError, match=r"Did you mean 'valid\.macro_f1'"):
        sweep(config, "sweep.select=macrof1")
    assert len(runs) == 1
    with pytest.raises(InputError, match=r"Did you mean 'test\.micro_f1'"):
        sweep(config, "sweep.metrics=[microf1]")
    shown = sweep(config, "sweep.metrics=[micro_f1, epochs]")["metrics"]
    assert (shown, len(runs)) == (["valid.macro_f1", "test.micro_f1", "epochs"], 2)


@pytest.mark.parametrize("name", ["trials/notes.txt", "report.html", "best.yaml"])
def test_files_that_no_sweep_wrote_are_left_alone(tmp_path, name):
    write_tables(tmp_path / "out", {name: "mine"})
    before = snapshot(tmp_path / "out")
    with pytest.raises(InputError, match="that no sweep wrote"):
        sweep(sweep_config(tmp_path, shop_tables(30)))
    assert snapshot(tmp_path / "out") == before


def test_the_command_outranks_a_system_and_says_so(tmp_path):
    systems = {"sage": {"model.layers": 3, **SYSTEMS["sage"], "grid": {"model.dropout": [0, 0.1]}}}
    config = sweep_config(tmp_path, systems=systems | {"views": None})
    design = read_design(config, ["train.epochs=2", "model.width=8"])
    configs = [variant.configs[0][1] for variant in design.variants]
    assert [raw["model"] for raw in configs] == [
        {"name": "r-graphsage", "layers": 3, "width": "8", "dropout": 0},
        {"name": "r-graphsage", "layers": 3, "width": "8", "dropout": 0.1},
        {"name": "mv-hetgnn", "width": "8"},
    ]
    assert {raw["train"]["epochs"] for raw in configs} == {"2"}
    assert design.notes == ["The command's train.epochs replaces the one that system 'sage' sets."]


@given(st.floats(1e-6, 1e3), st.floats(1.001, 1e4), st.integers(0, 99))
def test_a_search_fills_its_ranges_and_keeps_its_draws_when_it_grows(low, factor, seed):
    high = low * factor
    space = {"a": {"log": [low, high]}, "b": {"uniform": [low, high]}, "c": {"integer": [1, 3]}}
    few = search_points({"trials": 5, "seed": seed, "space": space}, "")
    many = search_points({"trials": 100, "seed": seed, "space": {"d": [[1], "x"], **space}}, "")
    assert few == [{key: point[key] for key in space} for point in many[:5]]
    for key, middle in (("a", (low * high) ** 0.5), ("b", (low + high) / 2)):
        assert all(low <= point[key] <= high for point in many)
        assert 30 <= sum(point[key] < middle for point in many) <= 70
    assert {point["c"] for point in many} == {1, 2, 3}
    assert {str(point["d"]) for point in many} == {"[1]", "x"}


@given(st.integers(0, 999), st.integers(2, 6))
def test_a_lead_is_called_clear_as_welchs_test_has_it(seed, count):
    scores = np.random.default_rng(seed).normal([[0.8], [0.83]], [[0.01], [0.02]], (2, count))

    def system(values):
        figures = {"mean": {"valid.auc": values.mean()}, "sd": {"valid.auc": values.std(ddof=1)}}
        return {
            "selected": 0,
            "settings": [figures | {"values": {}, "trials": [], "finished": count}],
        }

    summary = {"select": "valid.auc", "best": "", "metrics": []}
    said = verdict(summary | {"systems": dict(zip("ab", map(system, scores), strict=True))})[1]
    assert ("more than" in said) == (ttest_ind(*scores, equal_var=False).pvalue < 0.05)


@pytest.mark.parametrize(
    "file",
    sorted(Path(__file__).parents[1].glob("configs/sweeps/*.yaml")),
    ids=lambda file: file.stem,
)
def test_the_sweep_files_hold_valid_configs(file):
    for variant in read_design(file, ()).variants:
        assert all(load_config(raw).model.name for _, raw in variant.configs)


def test_a_sweep_resumes_behind_a_url(tmp_path, runs):
    config = sweep_config(tmp_path, shop_tables(30)) | {"output": f"memory://{tmp_path.name}"}
    assert sweep(config) == sweep(config)
    assert len(runs) == 2
    assert b"t-SNE" in (Place.at(config["output"]) / "report.html").read()


def test_a_trial_cut_short_by_its_deadline_is_finished_later(tmp_path):
    config = sweep_config(tmp_path, shop_tables(30), seeds=1)
    [twin] = sweep(config, f"output={tmp_path}/twin")["systems"]["mv-hetgnn"]["settings"]
    folder = twin["trials"][0]["folder"]
    (tmp_path / "out/trials").mkdir(parents=True)
    (tmp_path / "out/trials" / trial_module.MARK).touch()
    begun = {key: value for key, value in config.items() if key != "sweep"}
    train(begun, "train.epochs=1", f"output={tmp_path}/out/{folder}")
    with pytest.warns(RuntimeWarning, match="cut short"):
        assert sweep(config, "train.deadline=2001-01-01T00:00:00Z")["best"] is None
    assert means(sweep(config), "epochs") == {"mv-hetgnn": [4]}
    assert metrics_in(tmp_path / "out" / folder)["resumed_from_step"] == 1


def test_rivals_take_the_commands_rates_but_not_those_tuned_for_the_files_model(tmp_path):
    config = config_for(tmp_path) | {"train": {"weight_decay": 0.5, "epochs": 2}}
    variants = read_design(config, ["train.learning_rate=0.1"]).variants
    own, *rivals = (load_config(variant.configs[0][1]).train for variant in variants)
    assert (own.weight_decay, own.learning_rate) == (0.5, 0.1)
    assert {(t.weight_decay, t.learning_rate, t.epochs) for t in rivals} == {(None, 0.1, 2)}


def test_an_error_is_compared_with_the_lowest_baseline_in_its_own_units():
    mean = {"valid.rmse": 4, "test.rmse": 5, "baselines.a.rmse": 9, "baselines.b.rmse": 7.5}
    setting = {"mean": mean, "sd": {}, "values": {}, "trials": [], "finished": 1}
    systems = {"ours": {"selected": 0, "settings": [setting]}}
    summary = {"select": "valid.rmse", "best": "", "metrics": ["test.rmse"], "systems": systems}
    assert verdict(summary) == ["On test.rmse, ours is 2.5 below the strongest baseline: b."]
