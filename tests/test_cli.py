import json
import subprocess
import sys

import pytest
import yaml
from graphs import cli, config_for, metrics_in, shop_tables, train
from table_files import snapshot, write_tables

from distgraph.config import load_config
from distgraph.errors import InputError


def test_help_imports_no_heavy_library():
    code = "import sys, distgraph.cli; print(*{'torch','numba','ray','pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
    assert "train" in cli("--help").stdout


def test_one_shard_and_one_worker_never_import_ray(tmp_path):
    code = (
        f"import sys, distgraph; distgraph.train({config_for(tmp_path)}, 'train.epochs=1');"
        "print('ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_demo_beats_its_baselines_in_any_folder(tmp_path):
    done = cli("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    metrics = metrics_in(tmp_path / "runs/demo")
    assert f"{metrics['test']['macro_f1']:.4f}" in done.stdout
    best = max(scores["macro_f1"] for scores in metrics["baselines"].values())
    assert metrics["test"]["macro_f1"] > best + 0.05


def test_build_and_info_count_as_the_tables_do(tmp_path):
    tables = {"edges/[bold]a__r__b.csv": "src,dst\n1,x\n2,x\n2,y\n"}
    write_tables(tmp_path / "t", tables)
    assert "[bold]a" in cli("build", "t", "s", "--shards", 2, cwd=tmp_path).stdout
    info = json.loads(cli("info", "s", "--json", cwd=tmp_path).stdout)
    assert (info["nodes"], info["edges"]) == ({"[bold]a": 2, "b": 2}, {"[bold]a__r__b": 3})
    assert (len(info["shard_edges"]), sum(info["shard_edges"])) == (2, 3)


def test_bad_input_exits_2_with_one_message_and_harms_nothing(tmp_path):
    config, file = config_for(tmp_path), tmp_path / "run.yaml"
    file.write_text(yaml.safe_dump(config))
    train(config, "train.epochs=1")
    before = snapshot(tmp_path / "out")

    def refused(cause, *arguments):
        done = cli(*arguments)
        assert (done.returncode, "Traceback" in done.stderr) == (2, False)
        assert cause in done.stderr.splitlines()[-1]

    refused("Did you mean 'train.epochs'", "train", file, "train.epoch=3")
    refused("Did you mean 'user'", "train", file, "model.metapaths=[item-usr-item]")
    refused("nowhere.yaml", "train", tmp_path / "nowhere.yaml")
    refused("not a graph store", "info", tmp_path / "tables")
    write_tables(tmp_path / "tables", {"edges/user__views__item.csv": "src,dst\n0,ghost\n"})
    refused("ghost", "train", file)
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trian.epochs=2", "Did you mean 'train'"),
        ("model.name=mvhetgnn", "Did you mean 'mv-hetgnn'"),
        ("model.window=2", "Unknown config key model.window"),
        ("model.width=0", "model.width cannot be '0'"),
        ("model.dropout=1", "model.dropout"),
        ("train.epochs=2.5", "train.epochs"),
        ("train.fanout=some", "named values are: all"),
        ("train.learning_rate=inf", "finite"),
        ("train=3", "must hold keys"),
        ("output.x=1", "holds a value"),
        ("epochs", "Write it as in"),
        ("graph.tables=null", "names no graph"),
        ("model.inputs.shop=attributes", "no feature columns"),
        ("model.inputs.shops=ids", "Did you mean 'shop'"),
        ("model.metapaths=[user-item-user]", "embeds only 'item'"),
        ("task.target=user", "no `label` column"),
    ],
)
def test_config_mistakes_name_their_key(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        train(config_for(tmp_path, shop_tables(30)), override)


def test_yaml_is_read_as_people_write_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "graph: {tables: t}\nmodel: {name: han}\ntask: {kind: node-classification}\noutput: o\n"
    (tmp_path / "a.yaml").write_text(f"\ufeff{text}cluster:\ntrain: {{learning_rate: 1e-3}}\n")
    config = load_config("a.yaml", ["output=007", "train.fanout=5"])
    assert (config.train.learning_rate, config.train.fanout) == (0.001, 5)
    assert (config.graph.tables, config.graph.store) == (f"{tmp_path}/t", f"{tmp_path}/007/graph")
    (tmp_path / "b.yaml").write_text(f"{text}output: other\n")
    with pytest.raises(InputError, match="line 5 repeats the key 'output'"):
        load_config("b.yaml")
    (tmp_path / "c.yaml").write_text("graph: !!python/object/apply:os.getcwd []")
    with pytest.raises(InputError, match="not valid YAML"):
        load_config("c.yaml")
