"""Naming the workers that could not do their part, before any is asked to."""

import uuid
from pathlib import Path

from distributed import Client

import hcol
from hcol.engine.cluster import require_gpu_worker
from hcol.errors import HcolError
from hcol.files import PARTIAL_SUFFIX


def check_workers(client: Client, *, device: str = "cpu", folder: Path | None = None) -> None:
    """Refuse a cluster that lacks this version of hcol, a GPU if one is needed, or `folder`."""

    # Defined here so that it travels by value, to workers that cannot import hcol.
    def problem(version: str, token: str | None) -> str | None:
        import os
        from importlib import import_module

        try:
            theirs = import_module("hcol").__version__
        except (ImportError, AttributeError):
            return "lacks hcol"
        if theirs != version:
            return f"has hcol {theirs}, not {version}"
        if token and not (Path(token).exists() and os.access(Path(token).parent, os.W_OK)):
            return f"cannot write to {Path(token).parent}"
        return None

    token = folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}" if folder else None
    try:
        if token:
            token.touch()
        answers = client.run(problem, hcol.__version__, token and str(token), on_error="return")
    finally:
        if token:
            token.unlink(missing_ok=True)
    # A worker that has just died is no reason to refuse the others.
    problems = [
        f"worker {address} {answer if isinstance(answer, str) else f'fails with {answer!r}'}"
        for address, answer in sorted(answers.items())
        if answer and not isinstance(answer, OSError)
    ]
    if answer := client.run_on_scheduler(problem, hcol.__version__, None):
        problems.append(f"the scheduler {answer}")
    if problems:
        raise HcolError(
            f"the cluster cannot run this: {'; '.join(problems)}. Every machine needs the same "
            "hcol, and must see the output folder under the same path"
        )
    if device == "cuda":
        require_gpu_worker(client)
