"""The batch jobs that a run submits. Light to import, since study files are checked against it."""

from typing import Any, Literal

from pydantic import Field

from hcol.settings import Settings


class BatchCluster(Settings):
    """Workers that hcol starts as batch jobs, and cancels when the run ends.

    >>> BatchCluster(system="slurm", jobs=50, queue="short").cores
    1
    """

    system: Literal["slurm", "htcondor"] = Field(description="The batch system")
    jobs: int = Field(default=10, ge=1, le=100_000, description="How many jobs to keep running")
    cores: int = Field(default=1, ge=1, le=1024, description="Workers in each job, one to a core")
    memory_gb: float = Field(default=2.0, gt=0, description="Memory for each core, in GB")
    disk_gb: float = Field(default=4.0, gt=0, description="HTCondor's disk for each core, in GB")
    hours: float = Field(default=4.0, gt=0, description="Slurm's time limit for a job")
    queue: str | None = Field(default=None, pattern=r"^[\w.,-]+$", description="Slurm's partition")
    options: dict[str, Any] = Field(
        default={}, description="Further arguments of dask-jobqueue's class, such as `account`"
    )
