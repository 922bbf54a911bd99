"""A Dask cluster of batch jobs, through dask-jobqueue.

Its scheduler must listen on the network, and runs whatever it is sent. So it admits only those who
hold a key that is made for this run.
"""

import math
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from distributed import Client, Scheduler, SchedulerPlugin, Security

from hcol.engine.cluster.dask_internals import worker_name
from hcol.engine.cluster.settings import BatchCluster
from hcol.engine.cluster.waiting import Periodic
from hcol.errors import HcolError, InputError, UnavailableError, import_extra

#: The command that submits a job, and the options with which it only checks one.
_SUBMITS = {"slurm": ("sbatch", "--test-only"), "htcondor": ("condor_submit", "-dry-run", "-")}
#: Long enough for a job to restart a worker that has crashed.
_LOST_SECONDS = 12
_KEY_FILE = "hcol-key.pem"


@contextmanager
def batch_client(settings: BatchCluster) -> Iterator[Client]:
    """A job that ends early is replaced."""
    jobqueue = import_extra("dask_jobqueue", "batch")
    import_extra("cryptography", "batch")
    command, *as_trial = _SUBMITS[settings.system]
    if not shutil.which(command):
        raise UnavailableError(
            f"there is no `{command}` here: run on a machine that can submit jobs, or use --workers"
        )
    with ExitStack() as stack:
        private = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kind = jobqueue.SLURMCluster if settings.system == "slurm" else jobqueue.HTCondorCluster
        try:
            cluster = kind(**cluster_arguments(settings, private))
        except (TypeError, ValueError) as error:
            raise InputError(f"cluster.options are not accepted: {error}") from error
        stack.callback(_close, cluster)
        # Jobs are submitted in the background, where a refusal would only be logged.
        (script := private / "job").write_text(cluster.job_script(), encoding="utf-8")
        trial = subprocess.run([command, *as_trial, script], capture_output=True, text=True)
        if trial.returncode:
            raise HcolError(f"`{command}` refuses the job: {' '.join(trial.stderr.split())}")
        cluster.scheduler.add_plugin(replacing := _Replacing(cluster, settings.jobs))
        cluster.scale(jobs=settings.jobs)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        stack.enter_context(replacing)
        yield client


def _close(cluster: Any) -> None:
    # Once it has cancelled its jobs, Dask asserts that none is left that failed to be submitted.
    with suppress(AssertionError):
        cluster.close()


class _Replacing(Periodic, SchedulerPlugin):
    """Submits a job for each whose workers have gone. Dask does so only for jobs of one worker."""

    def __init__(self, cluster: Any, jobs: int) -> None:
        super().__init__(1)
        self._cluster, self._jobs = cluster, jobs
        self._last_seen: dict[str, float] = {}
        self._arrived: list[str] = []

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        # A job may come and go between two looks.
        self._arrived.append(worker_name(scheduler, worker))

    def look(self) -> None:
        cluster, now = self._cluster, time.monotonic()
        names = {worker["name"] for worker in list(cluster.scheduler_info["workers"].values())}
        while self._arrived:
            names.add(self._arrived.pop())
        for job, spec in list(cluster.worker_spec.items()):
            if names & {job + ending for ending in spec.get("group", [""])}:
                self._last_seen[job] = now
        if lost := [job for job, then in self._last_seen.items() if now - then > _LOST_SECONDS]:
            for job in lost:
                del self._last_seen[job]
            cluster.sync(cluster.scale_down, lost)
        cluster.scale(jobs=self._jobs)


def cluster_arguments(settings: BatchCluster, private: Path) -> dict[str, Any]:
    """The user's own options are added to hcol's lists and tables, and replace its other values."""
    is_slurm, cores = settings.system == "slurm", settings.cores

    class Keys(Security):
        def get_tls_config_for_role(self, role: str) -> dict[str, Any]:
            if role != "worker":
                return super().get_tls_config_for_role(role)
            return dict.fromkeys(("ca_file", "cert", "key"), '"$key"' if is_slurm else _KEY_FILE)

    keys = Keys.temporary()
    key = keys.tls_client_key + keys.tls_client_cert
    arguments: dict[str, Any] = {
        "cores": cores,
        "processes": cores,
        "memory": f"{cores * settings.memory_gb}GB",
        "job_name": "hcol",
        "security": keys,
        # The batch system enforces the memory. Dask would pause a worker well before that.
        "worker_extra_args": ["--no-dashboard", "--memory-limit", "0"],
        "scheduler_options": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    if is_slurm:
        # Only its owner can read a Slurm job's script.
        prologue = ["key=$(mktemp)", """trap 'rm -f "$key"' EXIT""", f'echo "{key}" > "$key"']
        minutes = str(math.ceil(60 * settings.hours))
        arguments |= {"job_script_prologue": prologue, "queue": settings.queue, "walltime": minutes}
    else:
        # Anyone can read an HTCondor job's arguments, so the key goes as a file.
        (private / _KEY_FILE).write_text(key, encoding="ascii")
        sent = {"should_transfer_files": "YES", "transfer_input_files": str(private / _KEY_FILE)}
        directives = sent | {"transfer_output_files": '""', "transfer_executable": "False"}
        arguments |= {"disk": f"{cores * settings.disk_gb}GB", "job_extra_directives": directives}
    for name, value in settings.options.items():
        arguments[name] = _joined(name, arguments.get(name), value)
    return arguments


def _joined(name: str, ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _joined(key, ours.get(key), value) for key, value in theirs.items()}
    if isinstance(ours, list) and isinstance(theirs, list):
        return ours + theirs
    return f"{ours}, {theirs}" if name == "transfer_input_files" else theirs
