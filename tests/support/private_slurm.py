"""A real SLURM of two nodes, in a network namespace of its own. Its commands must all go through `start` or `run`."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.sweeps import NUMSCOPE, finish, start, wait_for

SCRIPT = Path(__file__).with_name("slurm-up.sh")


@dataclass
class PrivateSlurm:
    home: Path

    def start(self, *command, cwd=None, **environment):
        return start("bash", SCRIPT, "run", *command, cwd=cwd or self.home, SLURM_DIR=self.home, **environment)

    def run(self, *command, status=0, **options):
        return finish(self.start(*command, **options), status)[0]

    def status(self, sweep: Path) -> dict[str, dict]:
        """Of each run and each other job, by name."""
        document = json.loads(self.run(*NUMSCOPE, "status", sweep, "--json"))
        return {status["name"]: status for status in document["runs"] + document["jobs"]}

    def drain(self) -> None:
        wait_for(lambda: not self.run("squeue", "--noheader"))


@contextmanager
def private_slurm():
    missing = [tool for tool in ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare") if not shutil.which(tool)]
    if missing:
        _unavailable(f"{missing[0]} is missing: install slurm-wlm, munge and iproute2")
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"], check=False).returncode:
        _unavailable("a private SLURM needs root, and the right to make a network namespace")
    # munge wants a short path to its socket that everyone may search, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as home, (Path(home) / "up.log").open("w") as log:

        def script(action):
            environment = {**os.environ, "SLURM_DIR": home}
            return subprocess.run(["bash", SCRIPT, action], env=environment, stdout=log, stderr=log, check=False)

        try:
            assert script("start").returncode == 0, Path(log.name).read_text()
            yield PrivateSlurm(Path(home))
        finally:
            script("stop")


def _unavailable(reason: str) -> None:
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
