"""A full disk and a vanishing S3 server lose nothing that was committed."""

import contextlib
import os
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pyarrow.parquet as pq
import pytest
from graphs import config_for, embeddings_in, losses, train
from processes import eventually, free_port, with_small_disk
from s3_server import bucket, s3  # noqa: F401
from table_files import snapshot

from distgraph.config import load_config
from distgraph.errors import RunError
from distgraph.files import Place
from distgraph.pipeline import run
from distgraph.reporting.events import Began, Noted, Stepped

SAMPLED = ["train.fanout=3", "train.batch_size=16", "train.patience=99"]
OUTAGE_SECONDS = 30


def test_a_full_disk_loses_nothing_committed(tmp_path):
    (tmp_path / "out").mkdir()
    subprocess.run(
        with_small_disk(tmp_path / "out", "8m", sys.executable, __file__, tmp_path), check=True
    )


def fill_the_disk_under_runs(folder):
    config, filler, notes = config_for(folder), folder / "out/filler", []

    def train_with_a_full_disk(activity, *overrides):
        def observe(event):
            if event == Began(activity):
                with contextlib.suppress(OSError):
                    filler.write_bytes(bytes(1 << 24))
            elif isinstance(event, Noted):
                notes.append(event.text)

        try:
            run(load_config(config, [*SAMPLED, *overrides]), observe)
        finally:
            filler.unlink()

    def committed(*names):
        return [snapshot(folder / "out" / name) for name in names]

    train(config, *SAMPLED, "train.epochs=2")
    before = committed("checkpoints", "embeddings")
    with pytest.raises(RunError, match=r"No space left on device.*step 8 is kept"):
        train_with_a_full_disk("Training", "train.epochs=6")
    assert any("Training goes on" in note for note in notes)
    assert committed("checkpoints", "embeddings") == before
    with pytest.raises(RunError, match=r"Cannot write the results.*No space left on device"):
        train_with_a_full_disk("Embedding all nodes", "train.epochs=6")
    assert committed("embeddings") == before[1:]
    assert (folder / "out/manifest.json").exists()

    assert train(config, *SAMPLED, "train.epochs=6")["resumed_from_step"] == 24
    train(config, *SAMPLED, "train.epochs=6", f"output={folder}/straight")
    assert np.array_equal(embeddings_in(folder / "out")[1], embeddings_in(folder / "straight")[1])


class Gateway:
    """Passes connections on to the S3 server. Closed, it cuts them and refuses new ones."""

    def __init__(self, server):
        self.server, self.port, self.sockets = server, free_port(), []

    def open(self):
        gateway = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with socket.create_connection(gateway.server) as far:
                    gateway.sockets += [self.request, far]
                    threading.Thread(target=pump, args=[far, self.request], daemon=True).start()
                    pump(self.request, far)

        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = daemon_threads = True

        self.listener = Server(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self.listener.serve_forever, daemon=True).start()

    def close(self):
        self.listener.shutdown()
        self.listener.server_close()
        for end in self.sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def test_a_run_outlasts_s3_vanishing_and_writes_no_secret(tmp_path, s3, monkeypatch):  # noqa: F811
    import s3fs

    server = urlsplit(os.environ["AWS_ENDPOINT_URL"])
    gateway = Gateway((server.hostname, server.port))
    gateway.open()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{gateway.port}")
    s3fs.S3FileSystem.clear_instance_cache()
    config, output, seen = config_for(tmp_path), Place.at(f"{s3}/out"), []
    outage, steps_in_outage = threading.Timer(OUTAGE_SECONDS, gateway.open), []

    def observe(event):
        seen.append(event)
        if isinstance(event, Stepped) and outage.is_alive():
            steps_in_outage.append(event)
        elif isinstance(event, Stepped) and (event.epoch, event.step) == (3, 1):
            eventually(lambda: output.fs.invalidate_cache() or output.fs.glob(f"{output}/ch*/*/m*"))
            gateway.close()
            outage.start()

    overrides = [*SAMPLED, "train.epochs=6", "train.checkpoint_seconds=0"]
    try:
        metrics = run(load_config(config, [*overrides, f"output={output}"]), observe)
        output.fs.get(output.path, str(tmp_path / "copy"), recursive=True)
    finally:
        outage.cancel()
        gateway.close()
        s3fs.S3FileSystem.clear_instance_cache()
    assert len(steps_in_outage) == 15
    assert losses(metrics) == losses(train(config, *overrides))
    exported = (pq.read_table(tmp_path / name / "embeddings/item") for name in ("copy", "out"))
    assert next(exported) == next(exported)
    written = [path.read_bytes() for path in (tmp_path / "copy").rglob("*") if path.is_file()]
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    assert not any(secret in text for text in [*written, repr(seen).encode()])


if __name__ == "__main__":
    fill_the_disk_under_runs(Path(sys.argv[1]))
