import errno
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from hcol.columns import ColumnCache
from hcol.columns.io.cache_store import SUBFOLDER, Store
from hcol.errors import HcolError, InputError

GROUP = "a" * 32


def name(number):
    return f"{number:032x}"


def values(number):
    return np.full(10_000, number, np.float64)


def store(folder, entries=100):
    """A new run's, with room for so many entries of `values`."""
    return Store(ColumnCache(folder, (entries * 81_920 + 20_000) / 1e9)).trimmed()


def fill(cache, numbers):
    for number in numbers:
        cache.save(GROUP, name(number), number, [values(number)])


def held(cache):
    return sorted(int(entry, 16) for entry in cache.names(GROUP))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_arrays_come_back_as_they_were(tmp_path):
    arrays = [np.arange(7, dtype=">i2"), np.ones((3, 2), bool), np.zeros(0), np.arange(9.0)[::2]]
    store(tmp_path).save(GROUP, name(0), {"a": [1.5, None]}, arrays)
    content, found = store(tmp_path).load(GROUP, name(0))
    assert content == {"a": [1.5, None]}
    for array, copy in zip(arrays, found, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)


def test_no_damage_to_an_entry_goes_unseen(tmp_path):
    cache = store(tmp_path)
    cache.save(GROUP, name(0), "text", [np.arange(5)])
    (path,) = tmp_path.rglob("*.hcol-cache")
    sound = path.read_bytes()
    flipped = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in range(len(sound))]
    for damaged in [*flipped, *(sound[:end] for end in range(len(sound))), sound + b"\0"]:
        path.write_bytes(damaged)
        assert cache.load(GROUP, name(0)) is None
    path.with_stem(name(1)).write_bytes(sound)
    assert cache.load(GROUP, name(1)) is None


def test_what_was_longest_unused_goes_first(tmp_path):
    fill(store(tmp_path, 5), range(5))
    store(tmp_path, 5).load(GROUP, name(0))
    fill(cache := store(tmp_path, 5), [5])
    assert held(cache) == [0, 3, 4, 5]
    assert held(store(tmp_path, 3)) == [0, 5]


def test_a_run_over_more_than_fits_keeps_its_start_for_the_next(tmp_path, caplog):
    for _ in range(2):
        cache = store(tmp_path, 5)
        fill(cache, (n for n in range(20) if cache.load(GROUP, name(n)) is None))
        assert held(cache) == [0, 1, 2, 3, 4]
    assert caplog.text.count("it has reached its size") == 2


def test_only_what_the_cache_wrote_is_removed(tmp_path):
    fill(store(tmp_path / "cache"), range(3))
    inside = tmp_path / "cache" / SUBFOLDER
    mine = [inside.parent / "notes", inside / "notes", inside / GROUP / "notes"]
    mine.append(tmp_path / "elsewhere" / f"{name(1)}.hcol-cache")
    mine[-1].parent.mkdir()
    (inside / ("b" * 32)).symlink_to(mine[-1].parent)
    for path in mine:
        path.write_text("mine")
    assert held(store(tmp_path / "cache", 0)) == []
    assert [path.read_text() for path in mine] == ["mine"] * 4


def test_writers_side_by_side_keep_within_the_size_and_read_only_what_is_right(tmp_path):
    def work(seed):
        for numbers in np.random.default_rng(seed).integers(0, 20, (30, 3)).tolist():
            cache = store(tmp_path, 8)
            for number in numbers:
                if found := cache.load(GROUP, name(number)):
                    np.testing.assert_array_equal(found[1][0], values(number))
                else:
                    fill(cache, [number])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert 0 < size_of(tmp_path) <= 8 * 81_920


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("step", ["touch", "replace"])
def test_a_killed_writer_blocks_nobody_and_its_remains_go(tmp_path, step):
    fill(store(tmp_path), [0])
    if not (child := os.fork()):
        try:
            setattr(Path, step, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
            fill(store(tmp_path), [1])
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert held(store(tmp_path)) == [0]
    fill(cache := store(tmp_path, 3), [2, 3, 4])
    assert held(cache) == [2, 3, 4]
    assert not list(tmp_path.rglob("*partial"))


def test_a_damaged_count_is_made_again(tmp_path):
    fill(store(tmp_path), range(5))
    (tmp_path / SUBFOLDER / "size").write_text("0")
    assert held(store(tmp_path, 3)) == [3, 4]


def test_a_full_disk_ends_the_writing_and_nothing_else(tmp_path, monkeypatch, caplog):
    def no_space(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    fill(cache := store(tmp_path), [0])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", no_space)
        fill(cache, [1, 2])
    assert (cache.load(GROUP, name(0))[0], list(tmp_path.rglob("*partial"))) == (0, [])
    assert caplog.text.count("No space left") == 1

    nearly_full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    (cache := store(tmp_path)).load(GROUP, name(0))
    fill(cache, [3])
    assert held(cache) == [0]
    assert "the disk is full" in caplog.text


def test_a_folder_or_a_size_that_cannot_be_used_is_named(tmp_path, monkeypatch):
    for arguments in [(True,), ("",), ("s3://a/b",), (tmp_path, 0), (tmp_path, "5GB")]:
        with pytest.raises(InputError, match="the cache"):
            ColumnCache(*arguments)
    (tmp_path / "file").touch()
    with pytest.raises(HcolError, match=r"cannot use .*file as a cache"):
        store(tmp_path / "file")
    with pytest.raises(HcolError, match="set that variable"):
        store("$HCOL_SCRATCH/columns")
    monkeypatch.setenv("HCOL_SCRATCH", str(tmp_path))
    store("$HCOL_SCRATCH/columns")
    assert (tmp_path / "columns" / SUBFOLDER).stat().st_mode & 0o077 == 0
