import pytest

from rhucrl.errors import InputError
from rhucrl.reporting.output import MANIFEST, write_files


def read_contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def test_a_new_report_replaces_the_old_one_and_leaves_the_rest(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"mine")
    write_files(tmp_path, {"page": b"1", "figures/stale": b"1", "figures/edited": b"1"})
    (tmp_path / "figures/edited").write_bytes(b"mine")
    write_files(tmp_path, {"page": b"2"})
    assert read_contents(tmp_path) == {
        "notes.txt": b"mine",
        "figures/edited": b"mine",
        "page": b"2",
    }


@pytest.mark.parametrize("name", ["page", "figures", "figures/a", MANIFEST])
def test_nothing_is_written_if_a_users_file_would_be_overwritten(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(b"mine")
    before = read_contents(tmp_path)
    with pytest.raises(InputError, match=name):
        write_files(tmp_path, {"first": b"1", "page": b"1", "figures/a": b"1"})
    assert read_contents(tmp_path) == before
    assert (tmp_path / name).read_bytes() == b"mine"


def test_an_edited_file_is_not_replaced(tmp_path):
    write_files(tmp_path, {"table": b"1"})
    (tmp_path / "table").write_bytes(b"mine")
    with pytest.raises(InputError, match="edited since"):
        write_files(tmp_path, {"table": b"2"})
    assert read_contents(tmp_path) == {"table": b"mine"}


def test_a_report_that_was_interrupted_can_be_repeated(tmp_path, monkeypatch):
    def fail_on_second_file(path):
        if path.name == "b":
            raise OSError("no space left")
        return path.open("wb")

    write_files(tmp_path, {"a": b"1", "b": b"1"})
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr("rhucrl.reporting.output.write_atomically", fail_on_second_file)
        write_files(tmp_path, {"a": b"2", "b": b"2"})
    assert read_contents(tmp_path) == {"a": b"2", "b": b"1"}
    write_files(tmp_path, {"a": b"3", "b": b"3"})
    assert read_contents(tmp_path) == {"a": b"3", "b": b"3"}
