"""Finding, starting and waiting for real programs."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest

from tests.corpus import ROOT

PATH = f"{ROOT}/.programs/bin:{os.environ['PATH']}:/usr/sbin:/sbin"


def need(*programs):
    """Their paths. A missing one skips the test, or fails it in CI."""
    paths = [shutil.which(program, path=PATH) for program in programs]
    if missing := [program for program, path in zip(programs, paths, strict=True) if not path]:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"not installed: {', '.join(missing)}")
    return paths


def run(*command, env=None, check=True, **options):
    environment = os.environ | {"PATH": PATH} | (env or {})
    result = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
    return result


def wait_for(condition, what, seconds=60):
    """The first true value of `condition`. Until then, a refused connection counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if value := condition():
                return value
        time.sleep(0.1)
    raise AssertionError(f"gave up waiting for {what}")


class Process:
    """With its output in a file, and in a process group of its own so that its children end with it."""

    def __init__(self, command, log, env=None):
        self._log = log
        with log.open("a") as output:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | {"PATH": PATH} | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                cwd=log.parent,
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def stop(self, number=signal.SIGTERM):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, number)
            try:
                self.popen.wait(15)
            except subprocess.TimeoutExpired:
                os.killpg(self.popen.pid, signal.SIGKILL)
        return self.popen.wait()


def spare_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
