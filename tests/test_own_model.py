"""A user's own model, named by its import path."""

import re
import shlex
import subprocess
import sys

import pytest
import yaml
from graphs import config_for, losses, metrics_in, shop_tables, train
from own_models import PAGE, example

from distgraph.errors import InputError
from distgraph.files import Place
from distgraph.models import MODELS, find_model
from distgraph.reporting.evidence import read_attention


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("mine", None)


def test_the_documented_example_learns_by_the_documented_command(tmp_path):
    (tmp_path / "one_hop.py").write_text(example())
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config_for(tmp_path)))
    arguments = shlex.split(re.search(r"^distgraph (.*)", PAGE.read_text(), re.M)[1])
    # Like the installed script, -P leaves the working directory off the import path.
    command = [sys.executable, "-P", "-m", "distgraph", *arguments]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    metrics = metrics_in(tmp_path / "out")
    assert metrics["test"]["macro_f1"] > metrics["baselines"]["features"]["macro_f1"] + 0.1
    assert yaml.safe_load((tmp_path / "out/config.yaml").read_text())["model"]["temperature"] == 0.5
    [shares] = read_attention(Place.at(tmp_path / "out"))
    assert (shares.sources[0], len(shares.sources)) == ("itself", 3)
    assert shares.means.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere:Model", "cannot be imported: No module named 'nowhere'"),
        ("mine:TwoHop", "cannot be imported.*TwoHop"),
        ("mine:Mix", "is not a model"),
        ("mine:", "is not a model"),
        ("./mine.py:OneHop", "Write it as module:Class"),
        ("mine.OneHop", "model.name cannot be"),
    ],
)
def test_a_bad_path_is_explained(folder, name, message):
    (folder / "mine.py").write_text(example())
    with pytest.raises(InputError, match=message):
        train(config_for(folder, shop_tables(30), name))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("(self, settings, needs)", "(self, settings)", r"must take \(self, settings, needs\)"),
        ("super().__init__(settings, needs)", "return", "must first call super"),
        ("self.embeddings[kind] =", "_ =", r"self.embeddings\['item'\] must be a Stage"),
        ('f"input/{kind}"', '"input"', "two stages are named 'input'"),
        ("inputs(step.end)", "inputs(kind)", "does not lead from its type"),
        ("Along((step,),", "Along(step,", "tuple of steps"),
        ("Own(inputs(kind))", 'Own(inputs("user"))', "must read that with Along"),
        ("Own(inputs(kind))", "inputs(kind)", "tuple of reads"),
        ("nn.ModuleList()", "[]", "would never be trained"),
        ("nn.Linear(settings.width, 1, bias=False)", "nn.Dropout()", "Use context.dropout"),
        ("views).sum(1)", "views).sum(0)", r"'mix/item' must return \[\d+, 16\] .* not \[3, 16\]"),
        ("return (weights", "(weights", "must return a tensor, not NoneType"),
    ],
)
def test_a_model_that_breaks_the_protocol_is_told_how(folder, right, wrong, message):
    assert right in example()
    (folder / "mine.py").write_text(example().replace(right, wrong))
    with pytest.raises(InputError, match=f"mine:OneHop breaks the protocol: .*{message}"):
        train(config_for(folder, shop_tables(30), "mine:OneHop"))


@pytest.mark.parametrize("name", MODELS)
def test_a_subclass_of_any_built_in_model_keeps_the_protocol(folder, name):
    base = find_model(name)
    source = f"from {base.__module__} import {base.__name__} as Base\nclass Mine(Base): pass"
    (folder / "mine.py").write_text(source)
    config = config_for(folder, shop_tables(30), name) | {"train": {"epochs": 1}}
    config["monitoring"]["report"] = False
    assert losses(train(config, "model.name=mine:Mine", "output=mine")) == losses(train(config))
