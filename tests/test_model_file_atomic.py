"""A file is replaced completely or not at all."""

import os
import resource
import stat

import pytest

from gpuboost import load
from gpuboost.formats.atomic import replacing
from tests.models import FOLDER

KEPT = FOLDER / "v1" / "booster.gpuboost"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "old").write_text("old")
    return tmp_path / "old"


def write(path):
    with replacing(path) as temporary:
        temporary.write_text("new")


def assert_untouched(path):
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_an_interrupt_leaves_the_old_file_and_nothing_else(path):
    with pytest.raises(KeyboardInterrupt), replacing(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert_untouched(path)


def test_a_save_that_runs_out_of_room_leaves_the_old_file(path):
    model, limits = load(KEPT), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            model.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_untouched(path)


def test_the_data_is_flushed_before_the_move_and_the_folder_after(path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda own: flushed.append((os.fstat(own), path.read_text())))
    write(path)
    assert [(status.st_ino, text) for status, text in flushed] == [
        (path.stat().st_ino, "old"),
        (path.parent.stat().st_ino, "new"),
    ]
    assert list(path.parent.iterdir()) == [path]


def test_permissions_are_those_of_an_ordinary_write(path):
    longest = path.with_name("n" * 255)
    write(longest)
    assert longest.stat().st_mode == path.stat().st_mode
    path.chmod(0o640)
    write(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize("target", ["old", "absent"])
def test_a_link_is_followed(target, path):
    link = path.with_name("link")
    link.symlink_to(target)
    write(link)
    assert link.is_symlink()
    assert path.with_name(target).read_text() == "new"


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(pipe)
        assert reader.read() == "new"


def test_a_bad_path_is_named_before_any_work(tmp_path):
    for bad, kind in ((tmp_path, IsADirectoryError), (tmp_path / "no" / "file", FileNotFoundError)):
        with pytest.raises(kind) as raised, replacing(bad):
            pytest.fail("The block ran.")
        assert raised.value.filename == str(bad)
