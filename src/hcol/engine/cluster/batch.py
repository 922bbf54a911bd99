"""A Dask cluster of batch jobs, through dask-jobqueue.

Its scheduler must listen on the network, and runs whatever it is sent. So it admits only those who
hold a key that is made for this run.
"""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from distributed import Client, Security

from hcol.engine.cluster.settings import BatchCluster
from hcol.errors import HcolError, InputError, UnavailableError, import_extra

_SUBMITS = {"slurm": "sbatch", "htcondor": "condor_submit"}
_KEY_FILE = "hcol-key.pem"


@contextmanager
def batch_client(settings: BatchCluster) -> Iterator[Client]:
    """A job that ends early is replaced."""
    jobqueue = import_extra("dask_jobqueue", "batch")
    import_extra("cryptography", "batch")
    if not shutil.which(command := _SUBMITS[settings.system]):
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
        stack.enter_context(cluster)
        try:
            cluster.scale(jobs=settings.jobs)
            cluster.sync(_submitted, cluster)
        except RuntimeError as error:
            reason = str(error).rpartition("stderr:")[2].strip()
            raise HcolError(f"`{command}` refused a job: {reason}") from error
        cluster.adapt(minimum_jobs=settings.jobs, maximum_jobs=settings.jobs)
        yield stack.enter_context(Client(cluster, set_as_default=False))


async def _submitted(cluster: Any) -> None:
    await cluster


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
