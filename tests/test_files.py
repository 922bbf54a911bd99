import os

import pytest

from hcol.files import atomic_path, read_json, write_json


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "results.json"
    write_json(path, [1])
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as partial:
        partial.write_text("[")
        raise KeyboardInterrupt
    assert (read_json(path), list(tmp_path.iterdir())) == ([1], [path])


def test_no_token_in_a_url_is_stored(tmp_path):
    url, clean = "https://me:secret@host/a@b.root?token=secret&x=1", "https://host/a@b.root"
    write_json(tmp_path / "a.json", {"path": url, "reason": f'"{url}" is gone. Why?'})
    assert read_json(tmp_path / "a.json") == {"path": clean, "reason": f'"{clean}" is gone. Why?'}


def test_a_path_that_is_not_utf8_comes_back(tmp_path):
    path = os.fsdecode("données.root".encode("latin-1"))
    write_json(tmp_path / "a.json", [path])
    assert read_json(tmp_path / "a.json") == [path]
