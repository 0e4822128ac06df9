"""`silence` and `bundle` on a state folder, with no daemon."""

import io
import json
import shutil
import sqlite3
import subprocess
import time
import zipfile
from contextlib import closing
from dataclasses import replace

import pytest
from click.testing import CliRunner

from tests.alerts.examples import LEAK, report
from tests.support.daemon import COMMAND
from tests.support.needs import ROOT
from tests.support.read_only import read_only
from triton_watchdog.alerts.silences import Silences
from triton_watchdog.commands import commands
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.report import DaemonReport, ModelStatus, Silence
from triton_watchdog.record.snapshot import Snapshot
from triton_watchdog.storage.store import Store


@pytest.fixture(autouse=True)
def leave_logging_alone(monkeypatch):
    monkeypatch.setattr("triton_watchdog.core.logs.configure", lambda level: None)


@pytest.fixture
def state(tmp_path):
    with closing(Store(tmp_path / "state")) as store:
        models = tuple(map(ModelStatus, ("tagger", "llama3:8b", "a/../[b]")))
        Snapshot(store).report.save(report([], models=models))
    return tmp_path / "state"


def run(state, *arguments):
    return CliRunner().invoke(commands, [*arguments, "--state-dir", str(state)], catch_exceptions=False)


def test_silences_are_added_replaced_listed_and_ended(state):
    assert run(state, "silence").stdout == "No model is silenced.\n"
    for model, duration in (("tagger", "1h"), ("tagger", "7d"), ("llama*", "2h"), ("a/../[b]", "3h")):
        run(state, "silence", model, "--for", duration, "--comment", "[red]why")
    lines = run(state, "silence", "--list").stdout.splitlines()
    assert [line.partition(", until")[0] for line in lines] == [
        "`llama*` is silenced for 2 h",
        "`a/../[b]` is silenced for 3 h",
        "`tagger` is silenced for 7 days",
    ]
    assert lines[0].endswith("UTC: [red]why")
    left = json.loads(run(state, "silence", "llama*", "--end", "--json").stdout)["silences"]
    assert [one["model"] for one in left] == ["a/../[b]", "tagger"]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("tagger", "write `silence MODEL --for 7d`"),
        ("--for 7d", "write `silence MODEL --for 7d`"),
        ("tagger --for 7d --end", "write `silence MODEL --for 7d`"),
        ("taggre --for 7d", "is it `tagger`"),
        ("tagger --for 7", "a unit"),
        ("tagger --for soon", "not a duration"),
        ("tagger --for 0s", "above 0"),
        ("tagger --for 999w", "at most 365d"),
        ("tagger --end", "no silence for `tagger`"),
    ],
)
def test_a_silence_that_would_not_work_is_refused(state, arguments, error):
    with pytest.raises(UserError, match=error):
        run(state, "silence", *arguments.split())
    assert not Silences(state).active()


def test_an_expired_or_unreadable_silence_silences_nothing(state):
    (state / "silence-broken.json").write_text("{")
    Silences(state).add(Silence("tagger", time.time() - 1))
    assert not Silences(state).active()


@pytest.mark.parametrize(
    ("change", "silenced"),
    [
        ({}, True),
        ({"models": ("stream", "b")}, False),
        ({"models": ()}, False),
        ({"kind": "server_died"}, False),
    ],
)
def test_what_a_silence_covers(change, silenced):
    assert (
        DaemonReport(None, (), (), silences=(Silence("s*", 0),)).is_silenced(replace(LEAK, **change))
        == silenced
    )


@pytest.mark.parametrize("arguments", ["silence tagger --for 1h", "bundle -"])
def test_the_wrong_folder_is_named_and_not_created(tmp_path, arguments):
    with pytest.raises(UserError, match=r"no daemon has saved its state in .*elsewhere"):
        run(tmp_path / "elsewhere", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_a_bundle_of_the_first_release_s_state_has_its_traces(tmp_path):
    state = shutil.copytree(ROOT / "tests/fixtures/state-format-1", tmp_path / "state")
    before = (state / "state.db").read_bytes()
    archive = zipfile.ZipFile(io.BytesIO(run(state, "bundle", "-").stdout_bytes))
    files = {one["series"]: one["file"] for one in json.loads(archive.read("manifest.json"))["traces"]}
    assert len(archive.read(files["host/model/rank"]).splitlines()) == 1 + 37
    assert (state / "state.db").read_bytes() == before
    for out, error in (
        (state / "state.db", r"does not end in \.zip"),
        (tmp_path / "no/a.zip", "cannot write"),
    ):
        with pytest.raises(UserError, match=error):
            run(state, "bundle", str(out))


def test_a_read_only_folder_of_a_daemon_that_was_killed_while_saving_is_bundled(tmp_path):
    source = shutil.copytree(ROOT / "tests/fixtures/state-release-0.1", tmp_path / "source")
    whole = zipfile.ZipFile(io.BytesIO(run(source, "bundle", "-").stdout_bytes)).read("report.json")
    with closing(sqlite3.connect(source / "state.db")) as database:
        database.execute("PRAGMA cache_size = 1")  # so that the change reaches the file before its commit
        database.execute("UPDATE entries SET body = zeroblob(50000)")
        state = shutil.copytree(source, tmp_path / "state")
    assert (state / "state.db-journal").exists()
    line = [*read_only(state), *COMMAND, "bundle", "-", "--state-dir", state]
    bundle = subprocess.run(line, capture_output=True, check=True).stdout
    assert zipfile.ZipFile(io.BytesIO(bundle)).read("report.json") == whole
