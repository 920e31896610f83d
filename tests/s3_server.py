"""A real S3 server (SeaweedFS) on loopback, for tests.

Use `with s3_bucket() as url`, or import the fixtures `bucket` and `s3` and ask for `s3`.
"""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

_SERVICES = ("master", "volume", "filer", "s3")


@contextlib.contextmanager
def s3_server(host="127.0.0.1"):
    """Yields the environment variables through which a client reaches the server."""
    weed = shutil.which("weed") or pytest.skip("needs `weed` on PATH (conda-forge: seaweedfs)")
    pytest.importorskip("s3fs")
    ports = _free_ports(2 * len(_SERVICES))
    key, secret = "test", secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="s3") as folder:
        identity = {"name": key, "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
        identity["credentials"] = [{"accessKey": key, "secretKey": secret}]
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [weed, "server", f"-dir={folder}", f"-ip={host}", f"-ip.bind={host}"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=30"]
        command += ["-s3", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"]
        for service, port, grpc in zip(_SERVICES, ports[::2], ports[1::2], strict=True):
            command += [f"-{service}.port={port}", f"-{service}.port.grpc={grpc}"]
        environment = {
            "AWS_ENDPOINT_URL": f"http://{host}:{ports[-2]}",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        with Path(folder, "log").open("w") as log:
            # It would take a key in its environment for its own.
            bare = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
            server = subprocess.Popen(command, cwd=folder, env=bare, stdout=log, stderr=log)
        try:
            _wait_for(host, ports[-2], server, Path(folder, "log"))
            yield environment
        finally:
            server.kill()
            server.wait()


@contextlib.contextmanager
def s3_bucket(host="127.0.0.1"):
    """Starts a server and yields a bucket's URL. This process and its children use that server."""
    with s3_server(host) as environment, pytest.MonkeyPatch.context() as patch:
        import s3fs

        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()  # instances keep the endpoint that they first saw
        try:
            s3fs.S3FileSystem().mkdir("tests")
            yield "s3://tests"
        finally:
            s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture(scope="module")
def bucket():
    with s3_bucket() as url:
        yield url


@pytest.fixture
def s3(bucket, tmp_path, monkeypatch):
    """An empty folder on the server, and an empty cache."""
    monkeypatch.setenv("DISTGRAPH_CACHE", str(tmp_path / "cache"))
    return f"{bucket}/{uuid.uuid4().hex}"


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in listeners:
            listener.bind(("127.0.0.1", 0))
        return [listener.getsockname()[1] for listener in listeners]


def _wait_for(host, port, server, log):
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((host, port)):
            return
        time.sleep(0.1)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
