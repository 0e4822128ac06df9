"""The sockets' permissions, tried as other users. That takes root."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.bare_stub import LEAK, BareStub
from tests.support.daemon import command
from triton_watchdog.probing.sockets import ProbeError, ask

pytestmark = [pytest.mark.e2e, pytest.mark.skipif(os.getuid() != 0, reason="needs root")]

TRITON, WATCHDOG, STRANGER = 1001, 65532, 1002


@contextmanager
def acting_as(user):
    groups = os.getgroups()
    os.setgroups([])
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)


def who_may_ask(stub):
    """They start inside the folder, as a container does that mounts it."""
    allowed, folder = [], os.open(stub.probe_dir, os.O_PATH)
    for user in (TRITON, WATCHDOG, STRANGER):
        try:
            with acting_as(user):
                ask(Path(f"/proc/self/fd/{folder}"), stub.process, 0)
            allowed.append(user)
        except ProbeError as error:
            assert "This user may not ask" in str(error)
    os.close(folder)
    return allowed


@pytest.mark.parametrize("mode", [None, 0o755, 0o1777])
def test_by_default_no_other_user_may_ask(tmp_path, mode):
    folder = tmp_path / "sockets"
    if mode:
        folder.mkdir()
        folder.chmod(mode)
    with BareStub(tmp_path, LEAK, probe_dir=folder) as stub:
        assert who_may_ask(stub) == []
        assert stub.ask(0).readings


@pytest.mark.parametrize("way", ["the sidecar's folder", "the printed remedy"])
def test_the_group_of_a_shared_folder_may_ask_a_triton_of_any_user(tmp_path, way):
    folder = tmp_path / "sockets"
    if way == "the sidecar's folder":
        assert command("probe", tmp_path / "code", "--sockets", folder).returncode == 0
        os.chown(folder, WATCHDOG, WATCHDOG)
    else:
        folder.mkdir(0o700)
        os.chown(folder, TRITON, WATCHDOG)
        subprocess.run(["chmod", "g+sx", folder], check=True)
    with BareStub(tmp_path, LEAK, probe_dir=folder, user=TRITON) as stub:
        assert who_may_ask(stub) == [TRITON, WATCHDOG]


def test_a_folder_with_other_files_is_not_opened_up(tmp_path):
    (tmp_path / "notes").touch()
    mode = tmp_path.stat().st_mode
    assert command("probe", tmp_path / "code", "--sockets", tmp_path).returncode == 2
    assert tmp_path.stat().st_mode == mode


def test_a_folder_that_another_user_made_in_a_place_like_tmp_is_refused(tmp_path):
    folder = tmp_path / "tmp/theirs"
    folder.mkdir(parents=True)
    folder.parent.chmod(0o1777)
    os.chown(folder, STRANGER, STRANGER)
    with BareStub(tmp_path, LEAK, probe_dir=folder / "sockets") as stub:
        assert not stub.socket.exists()
    assert f"{folder} is another user's" in stub.errors.read_text()


def test_the_watchdog_does_not_believe_a_socket_of_another_user(tmp_path):
    with BareStub(tmp_path, LEAK) as stub:
        os.chown(stub.socket, STRANGER, STRANGER)
        with pytest.raises(ProbeError, match="another user made it"):
            stub.ask()
