"""hcol's commands on a real Slurm of one node, which start with no worker."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from distributed import Client

from bench.servers import running
from hcol.engine.cluster import BatchCluster, connect
from tests.engine.toys import wait_for

CONFIG = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
ReturnToService=2
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=short Nodes=ALL Default=YES State=UP
"""
ON_SLURM = [
    "--cluster",
    "slurm",
    "--set",
    "cluster.jobs=2",
    "--set",
    "cluster.options.interface=lo",
]


def said(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def jobs(state="all"):
    return said("squeue", "--noheader", "--format=%i", f"--states={state}")


@pytest.fixture(scope="module", autouse=True)
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIG.format(host=host, folder=folder))
    # Slurm resolves no address on a machine that has none but 127.0.0.1.
    said("ip", "address", "replace", "127.0.0.2/8", "dev", "lo")

    def is_idle():
        assert said("sinfo", "--noheader", "--format=%t") == ["idle"]

    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        stack.enter_context(running("slurmctld", "-D", until=lambda: said("sinfo")))
        stack.enter_context(running("slurmd", "-D", until=is_idle))
        yield


def hcol_command(folder, *arguments):
    command = [sys.executable, "-m", "hcol", *arguments]
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)


def with_a_job_cancelled(folder, is_under_way, *arguments):
    process = hcol_command(folder, *arguments, *ON_SLURM)
    wait_for(lambda: process.poll() is not None or is_under_way(), 300)
    assert process.poll() is None, process.stderr.read()
    said("scancel", "--full", "--signal=KILL", jobs("running")[0])
    errors = process.communicate(timeout=900)[1]
    assert process.returncode == 0 and "Traceback" not in errors, errors
    wait_for(lambda: not jobs("running,pending"), 60)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    assert hcol_command(folder, "run", "hmumu", "--preset=smoke", "--out=out").wait() == 0
    return folder / "out"


def test_a_study_gives_the_local_results_though_a_job_is_cancelled(local, tmp_path):
    def has_a_sample():
        return any(tmp_path.glob("out/samples/*/*.root"))

    with_a_job_cancelled(tmp_path, has_a_sample, "run", "hmumu", "--preset=smoke", "--out=out")
    ours, theirs = (
        json.loads((out / "results.json").read_text()) for out in (tmp_path / "out", local)
    )
    assert (
        ours["samples"] == theirs["samples"] and ours["discriminators"] == theirs["discriminators"]
    )


def test_a_skim_survives_a_cancelled_job(local, tmp_path):
    inputs = f"{local}/samples/*/*.root", "--chunk-size=5"
    assert hcol_command(tmp_path, "skim", "hmumu", *inputs, "--out=a", "--workers=0").wait() == 0

    def has_chunks():
        return len(list(tmp_path.glob("b/.hcol/*.hcol-chunk"))) > 20

    with_a_job_cancelled(tmp_path, has_chunks, "skim", "hmumu", *inputs, "--out=b")
    ours, theirs = (json.loads((tmp_path / out / "summary.json").read_text()) for out in "ab")
    assert ours["rows"] == theirs["rows"] and ours["events_selected"] > 0


@pytest.mark.parametrize("cores", [1, 2])
def test_a_lost_job_is_replaced_and_a_stranger_is_not_admitted(tmp_path, monkeypatch, cores):
    monkeypatch.chdir(tmp_path)
    batch = BatchCluster(system="slurm", jobs=1, cores=cores, options={"interface": "lo"})
    with connect(batch=batch) as client:

        def job_of_each_worker():
            return list(client.run(os.getenv, "SLURM_JOB_ID", on_error="ignore").values())

        client.wait_for_workers(cores, timeout=120)
        first = job_of_each_worker()[0]
        with pytest.raises(OSError):
            Client(client.scheduler.address.replace("tls:", "tcp:"), timeout=3)
        said("scancel", first)
        wait_for(lambda: jobs("running") not in ([], [first]), 120)
        wait_for(lambda: job_of_each_worker() == jobs("running") * cores, 120)


def test_a_job_that_slurm_refuses_is_an_error(tmp_path):
    arguments = "run", "hmumu", "--preset=smoke", *ON_SLURM, "--set=cluster.queue=absent"
    process = hcol_command(tmp_path, *arguments)
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "Traceback" not in errors, errors
    assert "`sbatch` refuses the job" in errors and "partition" in errors
