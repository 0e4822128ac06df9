"""Takes the example chart's pod through a bad day. Exits with 1 at the first thing that is wrong."""

import json
import re
import sys
import tempfile
import time
from pathlib import Path

from tests.pod_check import images
from tests.pod_check.node import make_disk, node
from tests.pod_check.pod import LIMIT, Pod, make_claim
from tests.support.kubernetes import kubernetes_api
from triton_watchdog.commands.demo.models import Model
from triton_watchdog.commands.demo.traffic import Load, Traffic
from triton_watchdog.core.units import KIB, MIB, format_size

LEAK = f"self.kept.append(b'x' * {200 * KIB})"
MODELS = [Model("leaky", LEAK), Model("healthy")]
SLOW, FAST = ({"healthy": Load(1), "leaky": Load(rate, busy=20, pause=8)} for rate in (3, 8))
STARTED = time.monotonic()


def passed(what):
    print(f"{time.monotonic() - STARTED:5.0f} s  ok: {what}", flush=True)


def a_bad_setting_is_fixed_while_triton_serves(pod):
    assert "TRITON_WATCHDOG_ACTION_TIMEOUT" in pod.finding("bad_setting")["summary"]
    pod.patch_settings({"TRITON_WATCHDOG_ACTION_TIMEOUT": None})
    pod.until(
        lambda: (report := pod.report()) and "bad_setting" not in json.dumps(report["findings"]), "the fix"
    )
    assert pod.restarts() == {"triton": 0, "triton-watchdog": 0}
    passed("a bad setting was reported, and fixed in the running pod")


def the_limit_follows_a_resize(pod):
    pod.resize(LIMIT + 100 * MIB)
    pod.until(lambda: pod.report()["limits"][0]["limit_bytes"] == LIMIT + 100 * MIB, "the new limit")
    passed("the limit followed a resize in place")


def the_leak_is_named_and_recycled(pod, traffic):
    leak = pod.until(lambda: [one for one in pod.findings("leak") if one["line"]], "the line")[0]
    assert (leak["suspect"], leak["line"]["text"]) == ("leaky", LEAK), leak
    passed(leak["summary"])
    command = re.search(r"`(triton-watchdog recycle .*?)`", leak["remedy"])[1]
    before, served = pod.memory("host/model/leaky"), traffic.succeeded.total()
    said = pod.run(command)
    pod.until(lambda: pod.memory("host/model/leaky") < before, f"less memory after: {said}")
    assert not traffic.failed, traffic.last_error
    passed(f"`{command}` failed none of {traffic.succeeded.total() - served} requests: {said.strip()}")


def the_sidecar_dies_alone(pod, traffic):
    pod.run("triton-watchdog doctor")
    peak = int(pod.run("cat /sys/fs/cgroup/memory.peak"))
    assert pod.restarts()["triton-watchdog"] == 0
    passed(f"with `recycle` and `doctor` beside the daemon, the sidecar's peak was {format_size(peak)}")
    ready_since = pod.ready_since()
    pod.kill(1)
    assert pod.ready_since() == ready_since and pod.restarts()["triton-watchdog"] == 0
    passed("the daemon was killed and came back, and the pod stayed ready")
    pod.kill(0)
    assert pod.restarts() == {"triton": 0, "triton-watchdog": 1}
    assert not traffic.failed, traffic.last_error
    passed(
        f"the whole sidecar was killed and came back, and none of {traffic.succeeded.total()} requests failed"
    )


def an_oom_kill_is_understood(pod):
    with Traffic(pod.node.triton_url, FAST):
        pod.until(lambda: pod.restarts()["triton"], "the kill", 1500)
    assert pod.last_end("triton")["reason"] == "OOMKilled", pod.last_end("triton")
    death = pod.until(
        lambda: [one for one in pod.findings("server_died") if "is back" in one["summary"]], "its return"
    )[0]
    assert "OOM kill" in death["summary"] and death["models"] == ["leaky"], death
    assert "Start Triton" not in death["remedy"] and "heap of tritonserver" not in death["summary"], death
    passed(death["summary"])


def the_record_outlives_its_pod(pod, gone):
    said = pod.run(
        f"triton-watchdog bundle /var/lib/triton-watchdog/gone.zip --state-dir /var/lib/triton-watchdog/{gone}"
    )
    story = pod.run("triton-watchdog analyze /var/lib/triton-watchdog/gone.zip")
    assert "OOM kill" in story and "leaky" in story, said + story
    passed(f"the next pod bundled the record of {gone}: {said.strip()}")


def livez_comes_before_the_kill(pod):
    with Traffic(pod.node.triton_url, SLOW):
        due = pod.until(lambda: pod.report()["restart_due"], "a restart to be due", 1800)
        pod.until(lambda: pod.restarts()["triton"], "the restart")
    # It ended by itself, and was not killed. 1 is for the connections that these clients keep open.
    assert pod.last_end("triton")["exitCode"] in (0, 1), pod.last_end("triton")
    death = pod.until(
        lambda: [one for one in pod.findings("server_died") if "restarted" in one["summary"]], "its return"
    )[0]
    assert "OOM" not in death["summary"] and "/triton/livez" in death["summary"], death
    passed(f"{due} {death['summary']}")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    archives = images.build(folder)
    passed("built the image")
    with (
        tempfile.TemporaryDirectory() as scratch,
        kubernetes_api(Path(scratch)) as api,
        node(folder, make_disk(folder, archives, MODELS, api), api) as machine,
    ):
        passed("the node joined")
        make_claim(api)
        with Pod("first", api, machine, folder, settings={"action_timeout": "soon"}) as pod:
            a_bad_setting_is_fixed_while_triton_serves(pod)
            the_limit_follows_a_resize(pod)
            with Traffic(machine.triton_url, SLOW) as traffic:
                the_leak_is_named_and_recycled(pod, traffic)
                the_sidecar_dies_alone(pod, traffic)
            an_oom_kill_is_understood(pod)
        with Pod("second", api, machine, folder, actions={"restartTriton": True}) as pod:
            the_record_outlives_its_pod(pod, "first")
            livez_comes_before_the_kill(pod)
    print("PASS")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
