"""A link goes down on an idle node of a real Slurm, and the next job lands on a good one."""

import asyncio

from raild.formats.schedulers.slurm import parse_sinfo
from raild.sources.slurm import SlurmRest, SlurmSettings
from tests.corpus import ROOT
from tests.lab.draining import watched
from tests.lab.network import Lab
from tests.lab.programs import wait_for
from tests.lab.slurm import REST_URL, Slurm


def test_the_next_job_lands_on_a_good_node():
    with Lab() as lab:
        (lab.host.folder / "prolog").touch(0o755)
        slurm = Slurm(lab, f"Prolog={lab.host.folder}/prolog")
        # The simulator's servers must listen in Slurm's network namespace.
        lab.host.call(drill, slurm, lab.host.folder)


def drill(slurm, folder):
    def shown(node):
        # A resumed node has a star until Slurm has heard from it again.
        return slurm.run("sinfo", "-h", "-n", node, "-o", "%T|%E").replace("*", "")

    with watched(folder, {"slurm": {}}, slurm.env) as site:
        # Slurm gives a prolog no environment, and this stands in for /etc/default/raild-fit.
        prolog = f"#!/bin/sh\nRAILD_URL={site.raild.url} exec {ROOT}/raild/act/hooks/raild-prolog\n"
        (folder / "prolog").write_text(prolog)
        running = slurm.submit("-w", "gpu002", "--exclusive")
        site.cable("gpu003", pulled=True)
        stopped = slurm.run("sbatch", "--parsable", "-w", "gpu003", "--wrap", "touch started")
        wait_for(lambda: shown("gpu003").endswith("|Prolog error"), "the prolog to fail")
        slurm.run("scancel", stopped)
        site.cable("gpu001", "gpu002", pulled=True)
        assert [step["node"] for step in site.drain(status=1)["drain"]] == ["gpu001", "gpu002"]
        assert shown("gpu001") == "idle|none"

        site.drain("--apply", "--limit", "1", status=1)
        assert (shown("gpu001"), site.raild.values("raild_drain_breaker_tripped")) == ("idle|none", [1])
        site.drain("--reset")
        site.drain("--apply")
        assert shown("gpu001").startswith("drained|raild: link_down: ") and shown("gpu002").startswith("draining|")
        assert slurm.run("squeue", "-h", "-j", slurm.submit(), "-o", "%N") == "gpu004"
        assert parse_sinfo(slurm.run("sinfo", "-a", "-h", "-o", "%T|%N|%E")) == {"gpu003"}

        site.cable("gpu001", "gpu002", "gpu003", pulled=False)
        site.drain("--apply", "--well-for", "1ms")
        assert list(map(shown, ("gpu001", "gpu002", "gpu003"))) == [
            "idle|none",
            "allocated|none",
            "drained|Prolog error",
        ]
        assert not (folder / "started").exists()
        assert slurm.run("squeue", "-h", "-j", running, "-o", "%T") == "RUNNING"
        assert [action for action, *_ in site.history()] == ["trip", "reset", "drain", "drain", "resume", "resume"]
        assert site.history("?name=gpu001") == [("drain", "gpu001", "done"), ("resume", "gpu001", "done")]
        assert "raild: link_down" in site.raild.command("history").stdout

        slurm.run("scontrol", "update", "nodename=gpu001", "state=down", "reason=fan")
        slurm.run("scontrol", "create", "partitionname=debug", "nodes=gpu001")
        slurm.run("scancel", running)
        wait_for(lambda: shown("gpu002") == "idle|none", "the job to end")
        slurm.run("scontrol", *["create", "reservation=ada", "start=now", "duration=9", "user=root", "nodes=gpu002"])
        wait_for(lambda: site.raild.api("place?tp=2&reservation=ada").get("nodes") == ["gpu002"], "the reservation")
        refusal = site.raild.api("place?tp=2")["error"].replace("down*", "down")
        assert "1 down in Slurm (gpu001)" in refusal and "1 reserved for ada (gpu002)" in refusal
        assert "not in partition debug" in site.raild.api("place?tp=2&partition=debug")["error"]
        placed = site.raild.command("place", "--tp", "2", "--reservation", "ada", "-o", folder / "hosts")
        assert placed.stdout.rstrip().endswith("--reservation=ada PROGRAM"), placed.stderr
        rest = SlurmSettings(url=REST_URL, api_version="v0.0.38", user="root", token=slurm.run("scontrol", "token"))
        assert asyncio.run(SlurmRest(rest).offer()).reservations["ada"].nodes == {"gpu002"}
