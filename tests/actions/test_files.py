"""Whether a model's folder still holds what was loaded, for the ways in which people deploy."""

import shutil
import time
from dataclasses import replace

import pytest

from tests.actions.views import UPTIME, seen, watched
from triton_watchdog.actions.job import Refusal
from triton_watchdog.actions.safety.proofs import Proof
from triton_watchdog.actions.safety.unchanged import verify
from triton_watchdog.config.daemon import Settings

STRICT = Settings()


def release(folder, code):
    (folder / "m/1").mkdir(parents=True)
    (folder / "m/1/model.onnx").write_text(code)
    (folder / "m/1/helper.py").write_text("")
    (folder / "m/1/weights").symlink_to(folder / "weights")
    (folder / "weights").write_bytes(bytes(2**21))


@pytest.fixture
def root(tmp_path):
    """`live/models` is served from release `a`. Release `b` was made before that was loaded."""
    release(tmp_path / "a/models", "old")
    release(tmp_path / "b/models", "new")
    (tmp_path / "live").symlink_to(tmp_path / "a")
    return tmp_path


def loaded(root):
    """The watchdog sees the counters fall. File times are coarser than the clock, hence the pauses."""
    time.sleep(0.1)
    options = {"backend": "onnxruntime", "repository": root / "live/models", "started": -UPTIME}
    now = watched(*(seen(time.time(), requests=requests, **options) for requests in (5, 0)))
    time.sleep(0.1)
    return now, Proof()


def switch_link(root):
    (root / "next").symlink_to(root / "b")
    (root / "next").replace(root / "live")


def move_into_place(part):
    def move(root):
        (root / "a" / part).rename(root / "old")
        (root / "b" / part).rename(root / "a" / part)

    return move


DEPLOYMENTS = {
    "edit": lambda root: (root / "a/models/m/1/model.onnx").write_text("new"),
    "copy with its old times": lambda root: shutil.copy2(
        root / "b/models/m/1/model.onnx", root / "a/models/m/1"
    ),
    "delete": lambda root: (root / "a/models/m/1/helper.py").unlink(),
    "edit behind a link": lambda root: (root / "a/models/weights").write_bytes(b"1" * 2**21),
    "switch a link above": switch_link,
    "move a version": move_into_place("models/m/1"),
    "move the model": move_into_place("models/m"),
    "move the repository": move_into_place("models"),
}


@pytest.mark.parametrize("surveyed", [True, False])
@pytest.mark.parametrize("deployment", DEPLOYMENTS)
def test_a_deployment_is_noticed(root, deployment, surveyed):
    now, load = loaded(root)
    assert verify(STRICT, now, "m", load if surveyed else replace(load))
    DEPLOYMENTS[deployment](root)
    with pytest.raises(Refusal, match="have changed since it was loaded"):
        verify(STRICT, now, "m", load)


@pytest.mark.parametrize("surveyed", [True, False])
def test_bytecode_and_other_models_are_no_change(root, surveyed):
    now, load = loaded(root)
    digest = verify(STRICT, now, "m", load if surveyed else replace(load))
    (root / "a/models/m/1/__pycache__").mkdir()
    (root / "a/models/m/1/__pycache__/model.pyc").touch()
    (root / "a/models/other").mkdir()
    assert verify(STRICT, now, "m", load) == digest


def test_a_small_file_that_is_put_back_as_it_was_is_no_change(root):
    now, load = loaded(root)
    digest = verify(STRICT, now, "m", load)
    for code in ("new", "old"):
        (root / "a/models/m/1/model.onnx").write_text(code)
    assert verify(STRICT, now, "m", load) == digest


def test_a_link_to_its_own_folder_ends_the_walk(root):
    (root / "a/models/m/1/loop").symlink_to(root / "a/models/m")
    assert verify(STRICT, loaded(root)[0], "m", loaded(root)[1])


def test_what_cannot_be_read_is_refused_unless_allowed(root):
    now, load = loaded(root)
    (root / "a/models/weights").unlink()
    with pytest.raises(Refusal, match="cannot be checked"):
        verify(STRICT, now, "m", load)
    assert verify(Settings(allow_unverified_files=True), now, "m", load) is None
