from signal import SIGINT, raise_signal

import numpy as np
import pytest
from graphs import MODELS, config_for, embeddings_in, losses, shop_tables, train
from table_files import snapshot

from distgraph.config import load_config
from distgraph.errors import InputError, RunError
from distgraph.pipeline import run
from distgraph.reporting.events import Stepped

SAMPLED = ["train.fanout=3", "train.batch_size=16", "train.epochs=4"]


def assert_same_run(folder, resumed, straight):
    assert losses(resumed) == losses(straight)
    assert np.array_equal(embeddings_in(folder / "out")[1], embeddings_in(folder / "straight")[1])


@pytest.mark.parametrize("model", MODELS)
def test_two_epochs_and_two_more_equal_four(tmp_path, model):
    config = config_for(tmp_path, shop_tables(features=False), model)
    straight = train(config, *SAMPLED, f"output={tmp_path}/straight")
    first = train(config, *SAMPLED, "train.epochs=2")
    resumed = train(config, *SAMPLED)
    steps = 2 * -(-first["history"][0]["examples"] // 16)
    assert (straight["resumed_from_step"], resumed["resumed_from_step"]) == (0, steps)
    assert_same_run(tmp_path, resumed, straight)


def interrupt(config, step):
    def observe(event):
        if isinstance(event, Stepped) and (event.epoch, event.step) == (2, step):
            raise_signal(SIGINT)

    with pytest.raises(KeyboardInterrupt):
        run(load_config(config, SAMPLED), observe)


def test_a_run_resumes_within_an_epoch_past_damaged_and_half_written_checkpoints(tmp_path):
    config = config_for(tmp_path)
    straight = train(config, *SAMPLED, f"output={tmp_path}/straight")
    interrupt(config, 2)
    interrupt(config, 3)
    older, newest = sorted((tmp_path / "out/checkpoints").iterdir())
    next(newest.glob("rows-*")).write_bytes(b"damaged")
    (newest.parent / "000002-000000000099").mkdir()
    resumed = train(config, *SAMPLED)
    assert resumed["resumed_from_step"] == int(older.name[7:])
    assert_same_run(tmp_path, resumed, straight)


def test_a_changed_model_or_graph_is_refused_and_harms_nothing(tmp_path):
    config = config_for(tmp_path)
    train(config, "train.epochs=2")
    before = snapshot(tmp_path / "out")
    with pytest.raises(InputError, match=r"its model\.width is 16, not 32"):
        train(config, "model.width=32")
    with pytest.raises(InputError, match="its graph differs"):
        train(config_for(tmp_path, shop_tables(seed=1)))
    assert snapshot(tmp_path / "out") == before


def test_a_later_run_fences_the_earlier_one(tmp_path):
    config, later = config_for(tmp_path), []

    def observe(event):
        if isinstance(event, Stepped) and not later:
            train(config, "train.epochs=2")
            later.append(snapshot(tmp_path / "out"))

    with pytest.raises(RunError, match="taken over"):
        run(load_config(config, ["train.epochs=5"]), observe)
    now = snapshot(tmp_path / "out")
    assert all(now[path] == content for path, content in later[0].items())
    assert train(config, "train.epochs=2")["resumed_from_step"] == 2


def test_a_users_own_files_in_the_output_are_never_replaced(tmp_path):
    config = config_for(tmp_path)
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"config\.yaml that no run wrote"):
        train(config, f"output={tmp_path}")
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_tables_and_output_may_be_urls(tmp_path):
    config, url = config_for(tmp_path), f"memory://{tmp_path.name}/out"
    local = train(config, "train.epochs=4")
    train(config, "train.epochs=2", f"output={url}")
    remote = train(config, "train.epochs=4", f"output={url}")
    assert (remote["resumed_from_step"], losses(remote)) == (2, losses(local))
