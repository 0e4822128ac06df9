"""A harmless deploy and a leaking one, the rollback that the finding gives, and what would fit."""

import json
import re
import shutil
import subprocess

import psutil
import pytest

from tests.support.daemon import Daemon, command
from tests.support.guides import Guide
from tests.support.models import Model, leaking, plain
from tests.support.traffic import Load, Traffic
from tests.support.triton import EXPLICIT, Triton
from tests.support.waiting import wait_for
from triton_watchdog.core.units import MIB, parse_size

pytestmark = pytest.mark.e2e

MODES = {"none": (), "poll": ("--model-control-mode=poll", "--repository-poll-secs=1"), "explicit": EXPLICIT}


def deploy(triton, mode, model, version):
    staged = triton.repository.with_name("staged")
    model.write(staged, version)
    (staged / model.name / str(version)).rename(triton.repository / model.name / str(version))
    if mode == "explicit":
        triton.load(model.name)
    elif mode == "none":
        triton.stop()
        triton.start()


def run_quoted(remedy, program):
    subprocess.run(re.search(rf"`({program} [^`]+)`", remedy)[1], shell=True, check=True)


@pytest.mark.parametrize("mode", MODES)
def test_the_leaking_deploy_is_named_and_its_rollback_ends_the_finding(tmp_path, mode):
    with (
        Triton(tmp_path, [plain("tokenize"), plain("pool")], args=MODES[mode]) as triton,
        Daemon(tmp_path, "--memory-limit", "2Gi", triton=triton) as daemon,
        Traffic(triton, {"tokenize": 5, "pool": Load(rate=15, busy=6, pause=2)}) as traffic,
        Guide("deploy-leaked.md", tmp_path, listen=daemon.address, state_dir=daemon.state_dir) as guide,
    ):
        wait_for(lambda: traffic.succeeded["pool"] > 200, 120, "a baseline")
        deploy(triton, mode, plain("tokenize"), 2)
        daemon.until(lambda: daemon.status()["deploys"], what="the harmless deploy")
        deploy(triton, mode, leaking("pool", 128 * 1024), 2)
        (finding,) = daemon.until(
            lambda: [one for one in daemon.findings("leak") if one["deploy"]], 180, "the deploy"
        )
        assert [finding["deploy"][key] for key in ("model", "version", "previous_version")] == [
            "pool",
            "2",
            "1",
        ]
        assert (
            "since version 2 was loaded on" in finding["summary"]
            and "Version 1 was flat." in finding["summary"]
        )
        assert finding["remedy"].startswith(
            "Roll back to version 1: move `pool/2` out of the model repository"
        )
        assert "pool: version 2" in daemon.get("/").data.decode()
        assert (
            'triton_watchdog_model_deploy_timestamp_seconds{change="version",model="pool"' in daemon.metrics()
        )
        for start in ("status", "bundle", "analyze"):
            guide.run(f"triton-watchdog {start}")
        if mode == "poll":
            stubs = triton.stub_pids("pool")
            run_quoted(finding["remedy"], "touch")
            wait_for(lambda: stubs[0] not in triton.stub_pids("pool"), 60, "the reload")
            daemon.cycles(3)

        shutil.move(triton.repository / "pool/2", tmp_path)
        if mode == "explicit":
            run_quoted(finding["remedy"], "curl")
        elif mode == "none":
            assert "Then restart Triton." in finding["remedy"]
            triton.stop()
            triton.start()
        (checking,) = daemon.until(
            lambda: [one for one in daemon.findings("leak") if "Checking" in one["summary"]]
        )
        assert checking["seconds_to_limit"] is daemon.series("host/model/pool")["seconds_to_limit"] is None
        guide.run("triton-watchdog status")
        daemon.until(lambda: not daemon.findings("leak"), 180, "the end of the leak")
        told = [(one["model"], one["version"]) for one in daemon.status()["deploys"]]
    assert told == [("tokenize", "2"), ("pool", "2"), ("pool", "1")]


def test_what_doctor_says_would_fit_is_within_a_fifth_and_the_daemon_warns_once_it_is_loaded(tmp_path):
    def large(instances):
        return Model("large", setup=f"self.weights = np.ones({150 * MIB}, np.uint8)", instances=instances)

    with Triton(tmp_path, [large(1), plain("small")], args=EXPLICIT) as triton:
        for model in (large(3), plain("new")):
            triton.add(model)
        flags = [*triton.flags, "--model-repository", triton.repository, "--json", "--memory-limit"]
        tight, roomy = (
            next(
                one
                for one in json.loads(command("doctor", *flags, limit).stdout)["checks"]
                if one["name"] == "fit"
            )
            for limit in ("400Mi", "1Gi")
        )
        assert (tight["state"], roomy["state"]) == ("problem", "ok")
        for name in ("large", "new"):
            triton.load(name)
        with Daemon(tmp_path, "--memory-limit", "620Mi", triton=triton) as daemon:
            finding = daemon.finding("limit_too_small", severity="warning")
            (room,), shown = daemon.status()["limits"], command("status", "--listen", daemon.address).stdout
            settings = {"listen": daemon.address, "state_dir": daemon.state_dir, **triton.settings}
            with Guide("choose-a-limit.md", tmp_path, **settings) as guide:
                guide.run("triton-watchdog status")
                guide.run("triton-watchdog doctor")
        server = psutil.Process(triton.pid)
        own = sum(one.memory_info().rss - one.memory_info().shared for one in (server, *server.children()))
    foreseen = parse_size(re.search(r"about ([\d.]+ \w+)", roomy["detail"])[1])
    assert foreseen == pytest.approx(own, rel=0.2) and room["used_bytes"] == pytest.approx(own, rel=0.2)
    assert "a reload of its largest model does not fit" in finding["summary"]
    assert "left of the 620 MiB memory limit" in shown.splitlines()[1]
    assert "3 instances, each with" in shown and "needs at least" in shown
