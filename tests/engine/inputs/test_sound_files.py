"""Which files are bad, and which are the same."""

import errno
import shutil
from uuid import UUID

import awkward as ak
import numpy as np
import pytest
import uproot
from coffea.nanoevents import BaseSchema

import hcol
from hcol.cli.main import main
from hcol.columns.io import root as root_sources
from hcol.errors import HcolError, InputError
from tests.engine.toys import damage_last_basket, toy_file


def write(path, numbers, kind="mktree", **more):
    """Uncompressed and with one UUID, so that only the events tell two such files apart."""
    with uproot.recreate(path, compression=None, uuid_function=lambda: UUID(int=7)) as file:
        getattr(file, kind)("Events", {"event": np.array(numbers), **more})
    return str(path)


def numbers(files, **options):
    return hcol.run(lambda events: events.event.tolist(), files, schema=BaseSchema, **options)


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_different_files_may_share_a_uuid_and_a_size(tmp_path, kind):
    events = [[1, 2], [1, 3], [4, 5, 6]]
    files = [write(tmp_path / f"{n}.root", own, kind) for n, own in enumerate(events)]
    assert numbers(files).output == [1, 2, 1, 3, 4, 5, 6]

    (tmp_path / "link.root").symlink_to(files[1])
    annotated = shutil.copy(files[1], tmp_path / "annotated.root")
    with uproot.update(annotated) as file:
        file["note"] = "The events are still the same"
    for again in (
        files[1],
        tmp_path / "link.root",
        shutil.copy(files[1], tmp_path / "copy"),
        annotated,
    ):
        with pytest.raises(InputError, match=r"^\S*/1.root and \S* are the same file"):
            numbers([*files, again])


def test_a_branch_that_uproot_cannot_interpret_fails_only_those_who_need_it(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise ValueError("a layout that uproot does not know")

    path = write(tmp_path / "a.root", [1, 2], name=ak.Array(["x", "y"]))
    monkeypatch.setattr(uproot.AsStrings, "basket_array", refuse)

    def tolerant(events):
        try:
            return events.name.tolist()
        except ValueError:
            return events.event.tolist()

    assert numbers(path).output == hcol.run(tolerant, path, schema=BaseSchema).output == [1, 2]
    with pytest.raises(InputError, match="is sound, but its branch name cannot be used"):
        hcol.run(lambda events: events.name.tolist(), path, schema=BaseSchema, skip_bad_files=True)


def test_damage_is_found_in_any_branch_that_is_read_and_in_no_other(tmp_path):
    path, sound = tmp_path / "a.root", write(tmp_path / "b.root", [7], name=ak.Array(["z"]))
    with uproot.recreate(path) as file:
        file.mktree("Events", {"event": np.arange(99), "name": ak.Array(["words"] * 99)})
    damage_last_basket(path, "name")
    assert not numbers([path, sound], skip_bad_files=True).account.failed_files
    result = hcol.run(
        lambda events: events.name.tolist(), [path, sound], schema=BaseSchema, skip_bad_files=True
    )
    assert (result.output, len(result.account.failed_files)) == (["z"], 1)


@pytest.mark.parametrize(
    "error", [OSError("in my code"), FileNotFoundError("my.json"), KeyError(1)]
)
def test_the_users_error_is_no_bad_file(tmp_path, error):
    def failing(events):
        raise error

    with pytest.raises(type(error)):
        hcol.run(failing, toy_file(tmp_path), schema=BaseSchema, skip_bad_files=True)


@pytest.mark.parametrize(
    "error", [ImportError("lz4"), OSError(errno.EMFILE, "Too many open files")]
)
def test_what_this_process_lacks_is_no_bad_file(tmp_path, monkeypatch, error):
    files, opener = [toy_file(tmp_path, seed) for seed in (0, 1)], root_sources.open_root

    def failing(path, *more):
        if path == files[1]:
            raise error
        return opener(path, *more)

    monkeypatch.setattr(root_sources, "open_root", failing)
    with pytest.raises(HcolError, match=r"toy1.root, through no fault of the file"):
        numbers(files, skip_bad_files=True)


def test_other_things_called_runs_are_left_alone(tmp_path):
    paths = [write(tmp_path / f"{number}.root", [number]) for number in (0, 1)]
    with uproot.update(paths[0]) as file:
        file["Runs"] = np.histogram([1.0])
    with uproot.update(paths[1]) as file:
        file.mktree("Runs", dict.fromkeys(("genEventSumw", "genEventCount"), ak.Array([[1], []])))
    assert numbers([paths[0], f"{paths[1]}:Events;1"]).output == [0, 1]


def test_inspect_takes_the_nominal_weight_and_does_not_take_the_unknown_for_data(tmp_path, capsys):
    weights = {"EventInfoAuxDyn.mcEventWeights": ak.Array([[2.0, 100.0], [3.0, 100.0]])}
    main(["inspect", write(tmp_path / "a.root", [1, 2], **weights)])
    assert " 5 (EventInfoAuxDyn.mcEventWeights)" in capsys.readouterr().out
    main(["inspect", write(tmp_path / "b.root", [1, 2], my_weight=np.ones(2))])
    assert "as in data" not in capsys.readouterr().out
