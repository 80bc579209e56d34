"""A write that fails leaves what was there, and no litter."""

import errno
import os
import subprocess
import sys

import pytest

from keras_sfrl.files import new_file, write_text

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (KeyboardInterrupt(), None),
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), r"No space.*model\.keras"),
    ],
)
def test_a_write_that_is_cut_short_leaves_the_old_file(tmp_path, failure, message):
    path = tmp_path / "model.keras"
    path.write_text("old")

    def write_half():
        with new_file(path, overwrite=True) as draft:
            draft.write_text("ne")
            assert path.read_text() == "old"  # So a kill here loses nothing either.
            raise failure

    with pytest.raises(type(failure), match=message):
        write_half()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_next_write_removes_a_killed_draft_and_spares_a_live_one(tmp_path):
    killed = (
        "import os, sys; from keras_sfrl.files import new_file\n"
        "with new_file(sys.argv[1], False) as draft: draft.touch(); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", killed, tmp_path / "killed"])
    assert list(tmp_path.glob(".draft-*/draft"))

    with new_file(tmp_path / "slow", overwrite=False) as draft:
        draft.write_text("slow")
        write_text("quick", tmp_path / "quick", overwrite=False)

    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["quick", "slow"]


def test_a_replaced_file_keeps_its_link_and_its_mode(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)

    write_text("new", link, overwrite=True)

    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)
