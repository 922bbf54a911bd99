"""The jobs that hcol would submit. `make cluster-check` really submits them."""

import dask_jobqueue
import pytest

from hcol.cli import studies
from hcol.cli.main import _parser, main
from hcol.engine.cluster import BatchCluster
from hcol.engine.cluster.batch import cluster_arguments

ON_LOOPBACK = {"scheduler_options": {"host": "127.0.0.1"}}


def script_of(kind, tmp_path, **settings):
    arguments = cluster_arguments(BatchCluster(**settings), tmp_path)
    with kind(**arguments) as cluster:
        assert cluster.scheduler_address.startswith("tls://127.0.0.1")
        return cluster.job_script(), arguments["security"].tls_client_key


def test_a_slurm_job_has_its_size_and_the_users_lines(tmp_path):
    options = ON_LOOPBACK | {"account": "mine", "job_script_prologue": ["source setup.sh"]}
    settings = {"system": "slurm", "cores": 4, "hours": 1.5, "queue": "short", "options": options}
    script, key = script_of(dask_jobqueue.SLURMCluster, tmp_path, **settings)
    for part in ("-p short", "-A mine", "-t 90", "--cpus-per-task=4", "--nthreads 1", "setup.sh"):
        assert part in script
    assert key in script and '--tls-key "$key"' in script


def test_an_htcondor_job_carries_the_key_as_a_file(tmp_path):
    options = ON_LOOPBACK | {"job_extra_directives": {"transfer_input_files": "env.tar"}}
    script, key = script_of(
        dask_jobqueue.HTCondorCluster, tmp_path, system="htcondor", options=options
    )
    (file,) = tmp_path.iterdir()
    assert (
        f"transfer_input_files = {file}, env.tar" in script and f"--tls-key {file.name}" in script
    )
    assert key in file.read_text() and "PRIVATE KEY" not in script


@pytest.mark.parametrize(
    ("options", "system", "jobs"),
    [
        ([], "slurm", 3),
        (["--cluster", "htcondor"], "htcondor", 3),
        (["--workers", "2"], None, None),
    ],
)
def test_options_overrule_the_study_file(tmp_path, options, system, jobs):
    (study := tmp_path / "a.yaml").write_text("study: hmumu\ncluster: {system: slurm, jobs: 3}")
    _, settings, _, execution = studies._prepare(
        _parser().parse_args(["run", str(study), *options])
    )
    assert execution.batch == (system and BatchCluster(system=system, jobs=jobs))
    assert settings.cluster is None


def test_a_machine_that_cannot_submit_is_told_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["run", "hmumu", "--cluster=slurm", f"--out={tmp_path / 'out'}"]) == 1
    assert "there is no `sbatch` here" in capsys.readouterr().err
