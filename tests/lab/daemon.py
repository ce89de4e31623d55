"""raild as a process, seen as its users see it: through HTTP and its commands."""

import json
import re
import sys
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.lab.programs import Process, run, wait_for

RAILD = (sys.executable, "-m", "raild")


def fetch(url):
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()


def init(folder, env, prefix=()):
    """What `raild init` says, and the file that it writes, on a host that has only what `env` gives it."""
    bare = {"HOME": str(folder), "KUBECONFIG": "", "KUBERNETES_SERVICE_HOST": "", "SLURM_CONF": str(folder / "none")}
    said = run(*prefix, *RAILD, "init", folder / "etc", env=bare | env, cwd=folder).stdout
    return " ".join(said.split()), folder / "etc/raild.yml"


def samples(text, name, /, **labels):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [sample for sample in found if sample.name == name and labels.items() <= sample.labels.items()]


class Raild:
    def __init__(self, folder, settings, namespace=None, env=None):
        self.path = folder / "raild.yml"
        self.settings = {"listen": "127.0.0.1:0", "interval": "1s", "state_dir": "state"} | settings
        self._prefix = namespace.prefix if namespace else ()
        self._fetch = namespace.fetch if namespace else fetch
        self._env = env
        self._starts = 0
        self.write()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.stop()
        print(self.process.output)

    def write(self):
        self.path.write_text(json.dumps(self.settings))

    def start(self):
        self._starts += 1
        log = self.path.with_name(f"raild-{self._starts}.log")
        self.process = Process([*self._prefix, *RAILD, "run", "-c", self.path], log, self._env)

        def listening():
            assert self.process.popen.poll() is None, self.process.output
            return re.search(r"listening on (https?://\S+),", self.process.output)

        self.url = wait_for(listening, "raild to listen")[1]
        return self

    def get(self, path):
        return self._fetch(self.url + path)

    def api(self, route):
        return json.loads(self.get(f"/api/v1/{route}")[1])

    def kinds(self):
        return [finding["kind"] for finding in self.api("findings")["findings"]]

    def values(self, name, **labels):
        return [sample.value for sample in samples(self.get("/metrics")[1], name, **labels)]

    def command(self, *arguments):
        return run(*self._prefix, *RAILD, *arguments, env={"RAILD_URL": getattr(self, "url", "")}, check=False)
