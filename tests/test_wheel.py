"""The package as users get it: built from the source archive, read-only, far from the checkout."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
import zlib
from pathlib import Path

import msgpack
import pyarrow.parquet as pq
import pytest
import uproot

import hcol

ROOT = Path(__file__).parents[1]
STUDIES = ("hmumu", "holistic")
pytestmark = [
    pytest.mark.skipif(not os.environ.get("HCOL_TEST_WHEEL"), reason="HCOL_TEST_WHEEL is not set"),
    pytest.mark.xdist_group("wheel"),
]


class User:
    """Someone with an empty home and working folder, who cannot write to the install."""

    def __init__(self, folder):
        self.install, self.home, self.work = (folder / n for n in ("mon énv", "home", "à faire"))
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": self.install}))

    def run(self, program, *arguments):
        # Root writes to read-only folders, unless it gives up that right.
        drop = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        command = [*(drop if os.geteuid() == 0 else []), self.install / "bin" / program, *arguments]
        environment = {"HOME": str(self.home), "PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, cwd=self.work, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def compiled(self):
        return {path: path.stat().st_mtime_ns for path in self.home.rglob("*.nbc")}


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    user = User(folder)
    user.home.mkdir()
    user.work.mkdir()
    build = [sys.executable, "-m", "hatchling", "build", "--target", "sdist", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    venv.create(user.install, symlinks=True)
    # This lends it our libraries. Their folder's own .pth files, such as the checkout's, go unread.
    (user.site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    alone = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    user.run("python", "-m", "pip", "install", *alone, *folder.glob("hcol-*.tar.gz"))
    subprocess.run(["chmod", "-R", "a-w", user.install], check=True)
    yield user
    subprocess.run(["chmod", "-R", "u+w", user.install], check=True)


@pytest.fixture(scope="module")
def out(user):
    user.run("hcol", "run", "hmumu", "--preset", "smoke", "--workers", "1")
    user.run("hcol", "run", "holistic", "--preset", "smoke", "--workers", "0")
    return user.work / "out"


def sources(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in files if "__pycache__" not in path.parts}


@pytest.mark.parametrize("package", ["hcol", *(f"hcol_{study}" for study in STUDIES)])
def test_each_package_is_installed_whole(user, package):
    found = user.run("python", "-c", f"import {package}; print({package}.__path__[0])")
    assert Path(found.strip()) == user.site / package
    (own,) = ROOT.glob(f"[sp]*/{package}")
    assert sources(user.site / package) == sources(own) > {Path("py.typed")}


def test_the_version(user):
    assert user.run("hcol", "--version") == f"hcol {hcol.__version__}\n"


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_runs_to_its_report(out, study):
    results = json.loads((out / f"{study}-smoke/results.json").read_bytes())
    assert results["settings"]["study"] == study
    assert "<img" in (out / f"{study}-smoke/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("study", "sample"), [("hmumu", "ggH"), ("holistic", "mumuH_bb")])
def test_kernels_are_kept_in_the_home_folder_and_not_compiled_again(user, out, study, sample):
    before = user.compiled()
    samples = out / f"{study}-smoke/samples" / sample
    user.run("hcol", "skim", study, samples, "--out", f"again-{study}", "--workers", "0")
    assert user.compiled() == before != {}
    assert not list(user.install.rglob("*.nbc"))


def test_the_manual_lists_each_stored_file_with_its_version(out):
    page = (ROOT / "docs/reference/formats.md").read_text(encoding="utf-8")
    listed = {
        pattern: version.strip()
        for files, version in re.findall(r"^\| (`.+?) \|.+?\|(.*?)\|.+\|$", page, re.M)
        for pattern in re.findall(r"`(.+?)`", files)
    }
    unused = set(listed)
    for path in filter(Path.is_file, out.rglob("*")):
        pattern = next(filter(path.match, listed), None)
        assert pattern, f"{path} is not listed"
        unused.discard(pattern)
        if listed[pattern]:
            assert str(version_of(path)) == listed[pattern], path
    assert not unused


def version_of(path):
    match path.suffix:
        case ".json" | ".safetensors":
            content = json.loads(path.with_suffix(".json").read_bytes())
            return content.get("format_version") or content.get("version")
        case ".root":
            with uproot.open(path) as file:
                return file["Events/hcolFormatVersion"].array(library="np").max(initial=1)
        case ".parquet":
            return json.loads(pq.read_schema(path).metadata[b"hcol"])["format_version"]
    return msgpack.unpackb(zlib.decompress(path.read_bytes().partition(b"\n")[2]))[0]
