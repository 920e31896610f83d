"""The Compose and cluster-launcher files, as far as they can be checked without starting them."""

import json
import subprocess
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import yaml
from manifests import ROOT


def compose(program, **variables):
    command = [program("docker-compose"), "-f", ROOT / "cluster/compose.yaml"]
    command += ["config", "--format=json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def test_compose_wants_a_password(program, tmp_path):
    result = compose(program, HOME=str(tmp_path))
    assert result.returncode != 0
    assert "GRAFANA_PASSWORD" in result.stderr


def test_compose_stays_on_loopback_and_mounts_what_its_configs_name(program, tmp_path):
    targets = tmp_path / ".cache/distgraph/prometheus"
    targets.mkdir(parents=True)
    services = json.loads(compose(program, HOME=str(tmp_path), GRAFANA_PASSWORD="x").stdout)
    prometheus, grafana = (services["services"][name] for name in ("prometheus", "grafana"))
    volumes = prometheus["volumes"] + grafana["volumes"]
    mounts = {Path(v["target"]): Path(v["source"]) for v in volumes if v["type"] == "bind"}
    assert all(source.exists() for source in mounts.values())

    flags = dict(flag.split("=") for flag in prometheus["command"])
    config_path = Path(flags["--config.file"])
    config = yaml.safe_load(mounts[config_path].read_text())
    [pattern] = config["scrape_configs"][0]["file_sd_configs"][0]["files"]
    assert mounts[(config_path.parent / pattern).parent] == targets
    assert {config_path.parent / name for name in config["rule_files"]} <= set(mounts)

    [source] = yaml.safe_load((ROOT / "cluster/grafana/datasource.yaml").read_text())["datasources"]
    [provider] = yaml.safe_load((ROOT / "cluster/grafana/provider.yaml").read_text())["providers"]
    assert Path(provider["options"]["path"], "distgraph.json") in mounts
    assert source["url"] == f"http://{flags['--web.listen-address']}" == "http://127.0.0.1:9090"
    assert grafana["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"


def test_the_launcher_file_fits_rays_schema():
    schema = json.loads(files("ray.autoscaler").joinpath("ray-schema.json").read_text())
    config = yaml.safe_load((ROOT / "cluster/aws.yaml").read_text())
    jsonschema.validate(config, schema)
    assert all((ROOT / p).exists() for p in config["file_mounts"].values() if p[0] != "~")
    config["available_node_types"]["worker"]["most_workers"] = 4
    with pytest.raises(jsonschema.ValidationError, match="most_workers"):
        jsonschema.validate(config, schema)
