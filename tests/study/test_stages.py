import sys
from importlib import invalidate_caches
from types import SimpleNamespace

import pytest

import hcol
from hcol.engine.locks import lock_folder
from hcol.errors import HcolError, InputError
from hcol.files import PARTIAL_SUFFIX
from hcol.settings import Location
from hcol.study import Execution, records
from hcol.study.definition import Stage, Study, StudySettings
from hcol.study.running import _declared, run_study

SOURCE = """
from hcol.study import Work

def count(context):
    size = context.settings.size
    context.output(f"count-{size}.txt").write_text("x" * size)
    context.output("count.txt").write_text(str(size))
    if size == 13:
        raise KeyboardInterrupt
    context.skipped += ["one"] * (size == 7)

def greet(context):
    context.output("greeting.txt").write_text(context.settings.word)

def draw(context):
    context.output("greeting.txt").write_text((context.out.parent / "luck.txt").read_text())

def model(context, version=1):
    work = [Work(context.settings.word, "models/toy", context.settings.word, [".txt"])]
    ((path,),) = context.cached(write, work, version=version, libraries=["lightgbm"])
    context.output("greeting.txt").write_text(path.read_text())

def unversioned(context):
    model(context, None)

def write(word, paths):
    paths[0].parent.mkdir(exist_ok=True)
    paths[0].write_text(word)

def vet(context):
    assert context.settings.word != "bad", "vetted"

def repeat(context):
    size = int((context.out / "count.txt").read_text())
    context.output("result.txt").write_text((context.out / "greeting.txt").read_text() * size)
"""


class ToySettings(StudySettings):
    study: str = "toy"
    size: int = 2
    word: str = "a"
    files: dict[str, tuple[Location, ...]] = {}  # noqa: RUF012


@pytest.fixture
def toy(tmp_path, monkeypatch, request):
    """Runs a small study, and gives the stages that were not reused."""
    name = f"toy_{abs(hash(request.node.name))}"
    module = tmp_path / f"{name}.py"
    module.write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)

    def run(until=None, greet="greet", **settings):
        stages = (
            Stage("count", f"{name}:count", ("size",)),
            Stage("greet", f"{name}:{greet}", ("word", "files"), check=f"{name}:vet"),
            Stage("repeat", f"{name}:repeat", after=("count", "greet")),
            Stage("extra", f"{name}:count", ("word",), optional=True),
        )
        started = []
        observer = SimpleNamespace(
            start=lambda stage: started.append(stage) or (lambda *_: None),
            finish=lambda stage, reused: None,
        )
        study = Study(ToySettings, module, stages)
        run_study(study, ToySettings(**settings), run.out, Execution(), observer, until)
        return started

    run.out, run.module = tmp_path / "out", module
    yield run
    sys.modules.pop(name, None)


def test_only_what_a_change_reaches_is_repeated(toy):
    assert toy() == ["count", "greet", "repeat"]
    assert toy() == []
    assert toy(size=3) == ["count", "repeat"]
    assert toy(size=3, word="b") == ["greet", "repeat"]
    assert (toy.out / "result.txt").read_text() == "bbb"
    assert [path.name for path in toy.out.glob("count-*")] == ["count-3.txt"]


def test_the_cache_belongs_to_no_stage_unless_a_study_takes_its_name(tmp_path):
    class Own(ToySettings):
        cache: int = 1

    everything = Stage("report", "toy:report", tuple(ToySettings.model_fields))
    cached = ToySettings(cache=str(tmp_path), cache_gb=1)
    assert vars(_declared(everything, cached)) == vars(_declared(everything, ToySettings()))
    assert cached.model_dump() == ToySettings().model_dump()
    assert _declared(everything, Own(cache=2)).cache == 2


def test_changed_code_is_run_again(toy):
    toy()
    toy.module.write_text(SOURCE.replace("* size)\n", "* size * 2)\n"))
    sys.modules.pop(toy.module.stem)
    invalidate_caches()
    assert "repeat" in toy()
    assert (toy.out / "result.txt").read_text() == "aaaa"


def test_until_runs_only_what_that_stage_needs(toy):
    assert toy("greet") == ["greet"]
    with pytest.raises(InputError, match=r"no stage named 'great'.*greet"):
        toy("great")


def test_a_stage_sees_only_the_settings_that_it_declares(toy):
    with pytest.raises(AttributeError, match="size"):
        toy("extra")


def test_a_lost_or_truncated_file_is_made_again(toy):
    toy()
    (toy.out / "greeting.txt").unlink()
    (toy.out / "result.txt").write_text("a")
    assert toy() == ["greet", "repeat"]
    assert (toy.out / "result.txt").read_text() == "aa"


def test_an_output_that_the_user_has_edited_is_set_aside(toy):
    for text in ("xy", "zz"):
        toy()
        (toy.out / "result.txt").write_text(text)
    toy(word="b")
    kept = {path.name: path.read_text() for path in toy.out.glob("result*")}
    assert kept == {"result.txt": "bb", "result.txt.changed": "xy", "result.txt.changed1": "zz"}


def test_an_interrupted_stage_does_not_pass_for_the_one_before(toy):
    toy()
    with pytest.raises(KeyboardInterrupt):
        toy(size=13)
    assert (toy.out / "result.txt").read_text() == "aa"
    assert toy() == ["count"]
    assert (toy.out / "count.txt").read_text() == "2"
    assert not (toy.out / "count-13.txt").exists()


def test_an_incomplete_stage_is_tried_again(toy):
    toy(size=7)
    assert toy(size=7) == ["count"]


def test_a_users_file_is_never_overwritten(toy):
    toy.out.mkdir()
    (toy.out / "result.txt").write_text("mine")
    for _ in range(2):
        with pytest.raises(InputError, match=r"result\.txt was not written by hcol"):
            toy()
    assert (toy.out / "result.txt").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(toy):
    with lock_folder(toy.out), pytest.raises(HcolError, match="another run"):
        toy()


def test_a_file_that_comes_out_differently_reaches_the_later_stages(toy, tmp_path):
    (tmp_path / "luck.txt").write_text("a")
    toy(greet="draw")
    (tmp_path / "luck.txt").write_text("b")
    (toy.out / "greeting.txt").unlink()
    toy(greet="draw")
    assert (toy.out / "result.txt").read_text() == "bb"


def test_another_study_cannot_take_over_a_folder(toy):
    toy()
    with pytest.raises(InputError, match="holds the study 'toy', not 'other'"):
        toy(study="other", size=3)
    assert (toy.out / "count-2.txt").exists()


@pytest.mark.parametrize("location", ["out/count-2.txt", "out/count-*", "link", "."])
def test_an_output_that_became_an_input_is_not_removed(toy, tmp_path, location):
    toy()
    (tmp_path / "link").symlink_to(toy.out / "count-2.txt")
    with pytest.raises(InputError, match=r"input .* use another --out"):
        toy(size=3, files={"own": [str(tmp_path / location)]})
    assert (toy.out / "count-2.txt").exists()
    assert toy(size=3, files={"own": [str(toy.out / "mine.root")]}) == ["count", "greet", "repeat"]


def test_a_file_that_a_setting_names_is_an_input(toy, tmp_path):
    files = {"own": [str(tmp_path / "*.root")]}
    (tmp_path / "a.root").write_text("1")
    assert [len(toy(files=files)), toy(files=files)] == [3, []]
    (tmp_path / "a.root").write_text("22")
    assert toy(files=files) == ["greet", "repeat"]


def test_another_function_of_the_same_module_is_other_code(toy, tmp_path):
    (tmp_path / "luck.txt").write_text("z")
    toy()
    assert toy(greet="draw") == ["greet", "repeat"]


def test_a_model_outlasts_edits_and_upgrades_but_not_its_settings(toy, monkeypatch):
    def models(**settings):
        toy(greet="model", **settings)
        return {path: path.stat().st_mtime_ns for path in toy.out.glob("models/*")}

    first = models()
    toy.module.write_text(SOURCE + "# reworded")
    sys.modules.pop(toy.module.stem)
    assert models() == first
    second = models(word="b")
    assert len(second) == 1 and second.keys() != first.keys()
    monkeypatch.setattr(hcol, "__version__", "99")
    assert models(word="b") == second
    monkeypatch.setattr(records, "version_of", lambda library: "99")
    assert models(word="b").items() > second.items()


def test_work_without_a_version_follows_its_code(toy):
    toy(greet="unversioned")
    toy.module.write_text(SOURCE.replace("write_text(word)", "write_text(word.upper())"))
    sys.modules.pop(toy.module.stem)
    toy(greet="unversioned")
    assert [path.read_text() for path in toy.out.glob("models/*")] == ["A"]


def test_what_a_killed_writer_left_is_removed(toy):
    toy()
    (left := toy.out / f".0123{PARTIAL_SUFFIX}").touch()
    toy(size=3)
    assert not left.exists()


def test_a_damaged_record_is_named(toy):
    toy()
    (toy.out / ".hcol/stages/greet.json").write_text("")
    with pytest.raises(InputError, match=r"greet\.json is damaged"):
        toy()


def test_a_later_stage_is_checked_before_any_work(toy):
    with pytest.raises(AssertionError, match="vetted"):
        toy(word="bad")
    assert not (toy.out / "count.txt").exists()
    assert toy("count", word="bad") == ["count"]
