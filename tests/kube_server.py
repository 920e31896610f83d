"""A real Kubernetes API server on loopback. It has no nodes or controllers, so no pod runs."""

import json
import secrets
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from processes import eventually, free_port, running


@dataclass
class KubeServer:
    kubectl: str
    folder: Path
    port: int
    token: str

    @property
    def certificate(self):
        return self.folder / "apiserver.crt"

    def run(self, *arguments, resources=None, text=None):
        """kubectl, with none of the user's own settings."""
        if resources is not None:
            text = json.dumps({"apiVersion": "v1", "kind": "List", "items": resources})
        options = [f"--server=https://127.0.0.1:{self.port}", f"--token={self.token}"]
        options += [f"--certificate-authority={self.certificate}", "--kubeconfig=/dev/null"]
        return subprocess.run(
            [self.kubectl, *options, f"--cache-dir={self.folder}/cache", *arguments],
            input=text,
            capture_output=True,
            text=True,
            timeout=180,
        )

    def __call__(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout


@contextmanager
def kube_server(folder, program):
    server = KubeServer(program("kubectl"), folder, free_port(), secrets.token_hex(16))
    (folder / "tokens.csv").write_text(f"{server.token},admin,admin,system:masters\n")
    key = folder / "accounts.key"
    subprocess.run([program("openssl"), "genrsa", "-out", key], check=True, capture_output=True)
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": clients,
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
        "unsafe-no-fsync": "true",
    }
    api = {
        "etcd-servers": clients,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": server.port,
        "endpoint-reconciler-type": "none",
        "cert-dir": folder,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://127.0.0.1:{server.port}",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
    }

    def start(name, options):
        flags = [f"--{option}={value}" for option, value in options.items()]
        return running([program(name), *flags], stdout=log, stderr=log)

    with (folder / "log").open("w") as log, start("etcd", etcd), start("kube-apiserver", api):
        eventually(lambda: server.run("get", "--raw=/readyz").returncode == 0)
        yield server
