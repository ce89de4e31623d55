"""What `raild init` makes of a host. tests/lab has real Slurm, Kubernetes and InfiniBand."""

import json

import pytest
from typer.testing import CliRunner

from raild.check import host
from raild.cli import app
from raild.config.main import load
from tests.corpus import ROOT
from tests.pods import no_cluster_of_this_machine  # noqa: F401


@pytest.fixture(autouse=True)
def bare_host(tmp_path, monkeypatch):
    """It has a sinfo, which leaves a mark when it is run."""
    (tmp_path / "my bin").mkdir()
    sinfo(tmp_path, "exit 1")
    (tmp_path / "my bin/ibstat").write_text("#!/bin/sh\n")
    (tmp_path / "my bin/ibstat").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/my bin:/usr/bin:/bin")
    monkeypatch.delenv("SLURM_CONF", raising=False)
    monkeypatch.setattr(host, "SLURM_FILES", (str(tmp_path / "slurm.conf"),))
    monkeypatch.setattr(host, "ADAPTERS", tmp_path / "infiniband")


def sinfo(folder, script):
    (folder / "my bin/sinfo").write_text(f"#!/bin/sh\ntouch {folder}/ran\n{script}\n")
    (folder / "my bin/sinfo").chmod(0o755)


def init(folder):
    result = CliRunner().invoke(app, ["init", str(folder / "raild")])
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split()), load(folder / "raild/raild.yml").settings


@pytest.mark.parametrize("text", [None, "", "#SlurmctldHost=a\n"])
def test_slurm_that_is_not_configured_is_not_run(tmp_path, text):
    if text is not None:
        (tmp_path / "slurm.conf").write_text(text)
    assert "no slurm.conf" in init(tmp_path)[0] and not (tmp_path / "ran").exists()
    assert (tmp_path / "raild/raild.yml").read_text() == (ROOT / "config/raild.yml").read_text()


@pytest.mark.parametrize(
    ("script", "said", "gpus_only"),
    [("exec sleep 60", "sinfo took more than", True), ("echo 'a|a|p|(null)'", "1 node and no GPU", False)],
)
def test_slurm_that_gives_no_gpu_node(tmp_path, monkeypatch, script, said, gpus_only):
    (tmp_path / "slurm.conf").write_text("SlurmctldHost=localhost\n")
    sinfo(tmp_path, script)
    monkeypatch.setattr(host, "COMMAND_SECONDS", 0.1 if gpus_only else 60)
    output, settings = init(tmp_path)
    assert said in output and settings.nodes[0].names_from.slurm.gpus_only == gpus_only
    assert settings.jobs.slurm.bin_dir == str(tmp_path / "my bin")


def test_fastest_active_infiniband_port_is_taken(tmp_path):
    ports = {
        "mlx5_0": [(1, "Down", 800, "InfiniBand")],
        "mlx5_2": [(1, "Active", 56, "InfiniBand")],
        "mlx5_3": [(1, "Active", 800, "Ethernet"), (2, "Active", 400, "InfiniBand")],
    }
    port = "\tPort {}:\n\t\tState: {}\n\t\tRate: {}\n\t\tLink layer: {}\n"
    text = "".join(f"CA '{hca}'\n" + "".join(port.format(*own) for own in rows) for hca, rows in ports.items())
    (tmp_path / "my bin/ibstat").write_text(f"#!/bin/sh\ncat <<E\n{text}E\n")
    output, settings = init(tmp_path)
    assert [(own.hca, own.port) for own in settings.infiniband] == [(("mlx5_3",), 2)]
    assert "Found InfiniBand on mlx5_2 port 1 and mlx5_3 port 2." in output


def test_kubeconfig_that_runs_a_program_is_left_out(tmp_path):
    document = {
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"exec": {"command": "login"}}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(json.dumps(document))
    output, settings = init(tmp_path)
    assert "which raild cannot use" in output and settings.is_empty
