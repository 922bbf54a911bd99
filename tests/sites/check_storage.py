"""`root://` and `s3://`, against XRootD and SeaweedFS."""

import os
import subprocess
import sys
import uuid

import pytest

import hcol
from bench import servers
from hcol.engine.cluster import connect
from hcol.engine.skims import open_skim
from hcol.files import place_of
from tests.engine.skims.test_remote_folders import (  # noqa: F401
    selected,
    test_a_second_run_is_refused_until_the_first_has_ended_or_died,
    test_a_skim_goes_from_the_store_to_the_store_and_is_replaced_there,
    test_a_skim_that_stops_while_it_is_published_is_absent_and_resumes,
    test_checkpoints_are_kept_there,
    test_duplicates_are_dropped_there,
    uploaded,
)
from tests.engine.toys import Leading, assert_matches, expected, toy_file


@pytest.fixture(scope="module", params=["root", "s3"])
def top(request):
    if request.param == "root":
        with servers.xrootd() as port:
            yield f"root://127.0.0.1:{port}//store"
        return
    with servers.seaweed() as port, pytest.MonkeyPatch.context() as patch:
        for name, value in servers.s3_environment(port).items():
            patch.setenv(name, value)
        yield "s3://store"


@pytest.fixture
def store(top):
    return f"{top}/{uuid.uuid4().hex}"


def stored_bytes(url):
    return b"".join(path.read_bytes() for path in place_of(url).rglob("*"))


def test_workers_read_large_files_and_write_there_themselves(store, tmp_path):
    inputs = [uploaded(toy_file(tmp_path, seed, 200_000, 20_000), store) for seed in range(3)]
    with connect(2) as client:
        result = hcol.skim(Leading(), inputs, f"{store}/out", client=client, chunk_size=40_000)
        requests = [events for topic, events in client.get_events().items() if "hcol/" in topic]
    reference = expected(0, 1, 2, events=200_000)
    assert_matches(result.output["input"], reference)
    assert selected(f"{store}/out") == reference["selected"] and not requests


def test_a_replaced_input_is_read_afresh(store, tmp_path):
    for events in (200, 300):
        url = uploaded(toy_file(tmp_path, events=events), store)
        assert_matches(hcol.run(Leading(), url).output["input"], expected(0, events=events))


def test_a_missing_file_is_named(store):
    with pytest.raises(hcol.HcolError, match=r"(?s)absent\.root.*no such file"):
        hcol.run(Leading(), f"{store}/absent.root")


def test_credentials_reach_no_file_and_no_message(store, tmp_path):
    secret, is_s3 = servers.S3_SECRET, store.startswith("s3")
    token = "" if is_s3 else f"?authz={secret}"
    inputs = [uploaded(toy_file(tmp_path), store) + token, f"{store}/absent.root{token}"]
    result = hcol.skim(Leading(), inputs, f"{store}/out", skip_bad_files=True)
    assert_matches(result.output["input"], expected(0))
    assert secret not in f"{result} {open_skim(f'{store}/out').losses()}"
    assert secret.encode() not in stored_bytes(f"{store}/out")
    if is_s3:
        command = [sys.executable, "-m", "hcol", "skim", "hmumu", inputs[0], "--out", store]
        wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": f"not-{secret}"}
        done = subprocess.run([*command, "--workers=0"], env=wrong, capture_output=True, text=True)
        assert done.returncode == 1 and done.stderr.startswith("hcol: error: cannot write")
        assert secret not in done.stderr


def test_a_worker_with_no_credentials_goes_through_the_client(store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        with connect(1) as client:
            patch.undo()
            hcol.skim(Leading(), toy_file(tmp_path), f"{store}/out", client=client, chunk_size=50)
    assert selected(f"{store}/out") == expected(0)["selected"]
