"""Start tonight's copy of a suspended RayJob.

The output and the deadline are written into the copy's entry point, so every retry of that night
resumes the same run and ends by the same time.
"""

import argparse
import os
import shlex
import sys
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
import yaml


def tonights_job(template: dict[str, Any], outputs: str, hours: float) -> dict[str, Any]:
    now, spec = datetime.now(UTC), template["spec"]
    output = f"{outputs.rstrip('/')}/{template['metadata']['name']}-{now:%Y%m%d-%H%M%S}"
    deadline = (now + timedelta(hours=hours)).isoformat(timespec="seconds")
    overrides = shlex.join([f"output={output}", f"train.deadline={deadline}"])
    starter = {"name": os.environ["JOB_NAME"], "uid": os.environ["JOB_UID"]}
    return {
        "apiVersion": template["apiVersion"],
        "kind": template["kind"],
        "metadata": {
            # A retry of this pod arrives at the same name. The suffix is needed because KubeRay
            # makes a Job of that name too.
            "name": f"{starter['name']}-ray",
            "labels": template["metadata"].get("labels", {}),
            "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", **starter}],
        },
        "spec": spec
        | {"suspend": False, "entrypoint": f"{spec['entrypoint'].strip()} {overrides}"},
    }


def ray_jobs(account: Path, method: str, name: str = "", body: Any = None) -> requests.Response:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    namespace = (account / "namespace").read_text().strip()
    reply = requests.request(
        method,
        f"https://{server}/apis/ray.io/v1/namespaces/{namespace}/rayjobs/{name}".rstrip("/"),
        json=body,
        headers={"Authorization": f"Bearer {(account / 'token').read_text().strip()}"},
        verify=str(account / "ca.crt"),
        timeout=60,
    )
    if not reply.ok and reply.status_code != HTTPStatus.CONFLICT:
        sys.exit(f"Kubernetes refused to {method} a RayJob: {reply.text}")
    return reply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, required=True, help="from now to the deadline")
    parser.add_argument("--template", required=True, help="the suspended RayJob")
    parser.add_argument("--config", type=Path, required=True, help="nights go under its output")
    parser.add_argument("--account", type=Path, required=True, help="the service account's files")
    options = parser.parse_args()

    template = ray_jobs(options.account, "GET", options.template).json()
    outputs = yaml.safe_load(options.config.read_text())["output"]
    job = tonights_job(template, outputs, options.hours)
    created = ray_jobs(options.account, "POST", body=job).ok
    outcome = f"runs {job['spec']['entrypoint']}" if created else "was already started"
    print(f"RayJob {job['metadata']['name']} {outcome}")


if __name__ == "__main__":
    main()
