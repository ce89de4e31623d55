"""A real Slurm of four nodes with eight GPUs each, all on the lab's management host."""

import os
import re
import socket
import stat

from raild.formats.schedulers import hostlist
from tests.lab.programs import need, wait_for

REST_URL = "http://127.0.0.1:6820"


class Slurm:
    def __init__(self, lab, settings=""):
        need("munged", "mungekey", "slurmctld", "slurmd", "sbatch", "slurmrestd", "setpriv")
        self._host, folder, name = lab.host, lab.host.folder, socket.gethostname().partition(".")[0]
        for gpu in range(8):
            os.mknod(folder / f"nvidia{gpu}", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        (folder / "jwt.key").write_bytes(os.urandom(32))
        (folder / "jwt.key").chmod(0o600)
        (folder / "gres.conf").write_text(f"Name=gpu Type=h100 File={folder}/nvidia[0-7]\n")
        (folder / "slurm.conf").write_text(f"""
ClusterName=lab
SlurmctldHost={name}(198.19.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key={folder}/jwt.key
StateSaveLocation={folder}/slurm-state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SchedulerParameters=bf_interval=1,batch_sched_delay=0,sched_min_interval=0
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=gpu[001-004] NodeHostname={name} NodeAddr=127.0.0.1 Port=[17001-17004] CPUs=16 Gres=gpu:h100:8
PartitionName=train Nodes=ALL Default=YES State=UP
{settings}
""")
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._host.run("mungekey", "-c", "-k", folder / "munge.key")
        files = {"--key-file": "key", "--socket": "sock", "--pid-file": "pid", "--seed-file": "seed"}
        self._host.start("munged", "-F", "-f", *(f"{flag}={folder}/munge.{end}" for flag, end in files.items()))
        wait_for((folder / "munge.sock").exists, "munged")
        self._host.start("slurmctld", "-D", env=self.env)
        for number in range(1, 5):
            self._host.start("slurmd", "-D", "-N", f"gpu00{number}", env=self.env, log=f"slurmd{number}")
        unprivileged = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
        rest = ("slurmrestd", "-a", "rest_auth/jwt", "-s", "openapi/v0.0.38", REST_URL.removeprefix("http://"))
        self._host.start(*unprivileged, *rest, env=self.env | {"SLURM_JWT": "daemon"}, log="slurmrestd")
        wait_for(lambda: "4 idle" in self.run("sinfo", "-h", "-o", "%D %t", check=False), "Slurm's nodes")

    def run(self, *command, check=True):
        return self._host.run(*command, env=self.env, cwd=self._host.folder, check=check).stdout.strip()

    def submit(self, *options, script="sleep 600"):
        job_id = self.run("sbatch", "--parsable", *options, "--wrap", script)
        wait_for(lambda: self.run("squeue", "-h", "-j", job_id, "-o", "%T") == "RUNNING", f"job {job_id} to run")
        return job_id

    def read_topology(self, folder, topology, nodes):
        """The name, level and nodes of each switch, as a second controller reads them from a topology.conf."""
        kept = ("SlurmctldHost", "SlurmUser", "AuthInfo", "MailProg")
        lines = [line for line in (self._host.folder / "slurm.conf").read_text().splitlines() if line.startswith(kept)]
        lines += ["ClusterName=tree", "SlurmctldPort=6900", "TopologyPlugin=topology/tree"]
        lines += [f"StateSaveLocation={folder}/state", f"SlurmctldPidFile={folder}/pid"]
        lines += [f"NodeName={node} NodeAddr=127.0.0.1 Port={20000 + n}" for n, node in enumerate(nodes)]
        (folder / "slurm.conf").write_text("\n".join([*lines, "PartitionName=all Nodes=ALL", ""]))
        (folder / "topology.conf").write_text(topology)
        env = {"SLURM_CONF": str(folder / "slurm.conf")}
        controller = self._host.start("slurmctld", "-D", env=env, log=folder.name)
        try:
            wait_for(lambda: "Running as primary" in controller.output, "slurmctld")
            shown = self._host.run("scontrol", "show", "topology", env=env).stdout
        finally:
            controller.stop()
        assert not re.search(r"(?i)(error|warning|fatal).*(switch|topolog)", controller.output), controller.output
        switches = re.findall(r"SwitchName=(\S+) Level=(\d+) .*?Nodes=(\S+)", shown)
        return [(name, int(level), hostlist.expand(members)) for name, level, members in switches]
