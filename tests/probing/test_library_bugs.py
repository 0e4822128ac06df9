"""One real bug of each kind in a released library, beside the real daemon."""

import json
import zipfile

import pytest

from tests.support.daemon import Daemon, command
from tests.support.library_bugs import MARK, bugs
from tests.support.native import SAMPLER
from tests.support.probe import ProbedTriton
from tests.support.traffic import Traffic

pytestmark = pytest.mark.e2e

BUGS = {bug.name: bug for bug in bugs("known.toml")}
# What the finding says of each, and requests enough for a few MiB a minute.
KINDS = {
    "tokenizers_docs": ("native memory that is never freed", 5),
    "pydantic_tokens": ("an extension never releases", 20),
    "protobuf_lookup": ("an arena fills", 150),
}


@pytest.mark.parametrize("name", KINDS)
def test_the_finding_and_the_bundle_name_the_call_and_the_package(tmp_path, name):
    bug, (words, rate) = BUGS[name], KINDS[name]
    package = {"name": bug.package, "version": bug.leaking}
    with (
        ProbedTriton(tmp_path, [bug.model(bug.leaking)], env={"LD_PRELOAD": str(SAMPLER)}) as triton,
        Daemon(tmp_path, "--probe-dir", triton.probe_dir, triton=triton) as daemon,
        Traffic(triton, {name: rate}) as traffic,
    ):
        finding = daemon.finding("leak", 330, package=package)
        daemon.stop()
    assert not traffic.failed, traffic.last_error
    assert finding["line"]["text"].endswith(MARK) and finding["holder"] is None
    assert f"`{bug.package}` {bug.leaking} keeps memory from each call at `1/model.py:" in finding["summary"]
    assert words in finding["summary"] and f"try a newer `{bug.package}`" in finding["remedy"]
    assert command("bundle", tmp_path / "b.zip", "--state-dir", daemon.state_dir).returncode == 0
    with zipfile.ZipFile(tmp_path / "b.zip") as bundle:
        assert package in [one["package"] for one in json.loads(bundle.read("report.json"))["findings"]]
