"""`analyze --prometheus` against a real Prometheus."""

import json
import re
import signal
import subprocess
import threading

import numpy as np
import pytest
import urllib3

from tests.support.analyze import analyze
from tests.support.answering import server
from tests.support.daemon import COMMAND
from tests.support.prometheus import DAY, GIB, HOUR, MIB, Workload, backfill, serving
from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.readers.prometheus.client import Prometheus, Window
from triton_watchdog.readers.prometheus.discovery import find_pods
from triton_watchdog.readers.prometheus.pod import read_pod
from triton_watchdog.readers.prometheus.queries import BUILT_IN
from triton_watchdog.readers.trace_csv import write_trace

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("fleet")]

END = 1_780_000_200
TIMES = np.arange(END - 2 * DAY, END + 1, 120.0)
ODD_NAME = 'a"} or x{b="\\.*$1<b>é'
REPLICAS = [f"triton-7d9f6c5b4-{suffix}" for suffix in ("bbbbb", "ccccc", "ddddd", "fffff")]


def fleet():
    for pod, per_request in zip(REPLICAS, (2000, 4000, 3000, 0), strict=True):
        labels, load = {"namespace": "prod", "pod": pod}, Workload(pod, TIMES)
        load.host += per_request * load.requests["stream"]
        yield from load.cadvisor(labels)
        yield "container_memory_working_set_bytes", labels, TIMES, load.host + MIB  # the pod's total
        yield from load.triton(labels)
        yield from load.triton({**labels, "scraped": "twice"})

    load = Workload("vision", TIMES)
    load.gpu += load.age / HOUR * 250 * MIB
    exported = {"exported_namespace": "prod", "exported_pod": "vision-0", "UUID": "GPU-1"}
    yield from load.dcgm({"namespace": "gpu-operator", "pod": "dcgm-exporter-x7k2p", **exported})
    yield from load.triton({"namespace": "prod", "pod": "vision-0"})

    for name, times in (
        (ODD_NAME, TIMES),
        ("old-0", TIMES[:700]),
        ("new-0", np.arange(END - 2 * HOUR, END + 1, 15.0)),
    ):
        load = Workload(name, times)
        load.host += load.age / HOUR * (600 if name == "new-0" else 100) * MIB
        yield from load.cadvisor({"namespace": "test", "pod": name})

    load = Workload("brief", TIMES)
    load.host += np.clip(TIMES - TIMES[200], 0, 4 * HOUR) / HOUR * 300 * MIB * (TIMES[400] > TIMES)
    yield "brief_bytes", {"namespace": "brief", "pod": "brief-0"}, TIMES, load.host

    load = Workload("bare", TIMES)
    load.host += 3000 * load.requests["embed"]
    yield (
        "triton_watchdog_memory_bytes",
        {"instance": "box:19277", "series": "host/model/embed"},
        TIMES,
        load.host,
    )
    yield (
        "triton_watchdog_limit_bytes",
        {"instance": "box:19277", "series": "host/model/embed"},
        TIMES,
        64 * GIB,
    )
    yield from load.triton({"instance": "box:8002"})
    yield "my_memory_kib", {"namespace": "own", "pod": ODD_NAME}, TIMES, load.host / 1024
    yield "my_memory_kib", {"namespace": "own", "pod": "flat-0"}, TIMES, 1000


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    backfill(folder, fleet())
    with serving(folder) as address:
        yield address


def run(url, *flags):
    return analyze("--prometheus", url, "--until", END, "--concurrency", 2, *flags)


@pytest.fixture(scope="module")
def everything(url, tmp_path_factory):
    html = tmp_path_factory.mktemp("report") / "fleet.html"
    done = run(url, "--json", "--html", html)
    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    return report | {
        "html": html.read_text(),
        "by_name": {series["name"]: series for series in report["series"]},
    }


def test_every_pod_is_found_once_and_the_healthy_one_only_keeps_its_warm_up(everything):
    verdicts = {name: series["verdict"] for name, series in everything["by_name"].items()}
    leaking = [f"prod/{pod}: container/triton" for pod in REPLICAS[:3]]
    leaking += [f"test/{pod}: container/triton" for pod in (ODD_NAME, "old-0", "new-0")]
    leaking += ["prod/vision-0: gpu/GPU-1", "box:19277: host/model/embed"]
    assert verdicts == dict.fromkeys(leaking, "leak") | {f"prod/{REPLICAS[3]}: container/triton": "retention"}


def test_replicas_make_one_finding_led_by_the_least_time_left(everything):
    (finding,) = (finding for finding in everything["findings"] if finding["suspect"] == "stream")
    assert finding["series"] == [f"prod/{REPLICAS[index]}: container/triton" for index in (1, 2, 0)]
    assert finding["summary"].startswith("3 of 4 pods of prod/triton-*")
    lead = everything["by_name"][finding["series"][0]]
    assert lead["bytes_per_request"] == pytest.approx(4000, rel=0.15)
    assert lead["limit_bytes"] == 16 * GIB


def test_findings_are_ranked_by_time_left_and_a_pod_that_is_gone_has_none(everything):
    *running, gone = (finding for finding in everything["findings"] if finding["kind"] == "leak")
    left = [finding["seconds_to_limit"] for finding in running]
    assert left == sorted(left)
    assert (gone["series"], gone["seconds_to_limit"]) == (["test/old-0: container/triton"], None)


def test_dcgm_is_in_mib_and_its_limit_is_used_plus_free(everything):
    gpu = everything["by_name"]["prod/vision-0: gpu/GPU-1"]
    assert gpu["limit_bytes"] == pytest.approx(24 * GIB, abs=2 * MIB)
    assert gpu["bytes_per_hour"] == pytest.approx(250 * MIB, rel=0.1)


def test_a_young_pod_is_read_at_a_finer_step(everything):
    assert everything["by_name"]["test/new-0: container/triton"]["samples"] == 481


def test_outside_kubernetes_traffic_is_joined_by_host(everything):
    assert everything["by_name"]["box:19277: host/model/embed"]["suspect"] == "embed"


def test_the_page_has_charts_and_keeps_names_as_text(everything):
    assert (
        "<svg" in everything["html"]
        and "$1&lt;b&gt;" in everything["html"]
        and "$1<b>" not in everything["html"]
    )


def test_a_selector_that_fits_only_tritons_metrics_still_finds_the_memory(url):
    done = run(url, "--selector", 'job="triton",pod=~"triton-.*"')
    assert "prod/triton-*: container/triton (3 pods)" in done.stdout
    assert "4 series of 4 pods" in done.stdout


def test_healthy_pods_exit_with_0(url):
    assert run(url, "--selector", f"pod={REPLICAS[3]}").returncode == 0


@pytest.mark.parametrize(
    "query", ["my_memory_kib * 1024", "1024 * max by (namespace, pod) (my_memory_kib{$selector})"]
)
def test_a_query_can_be_replaced(url, query):
    done = run(url, "--json", "--query", f"memory={query}", "--selector", 'namespace="own"')
    found = {series["name"]: series for series in json.loads(done.stdout)["series"]}
    assert found.keys() == {f"own/{ODD_NAME}: container", "own/flat-0: container"}
    assert found["own/flat-0: container"]["memory_bytes"] == 1024_000
    assert found[f"own/{ODD_NAME}: container"]["verdict"] == "leak"


def test_a_brief_leak_that_ended_long_ago_is_not_passed_over(url):
    done = run(url, "--json", "--query", "memory=brief_bytes", "--selector", 'namespace="brief"')
    (series,) = json.loads(done.stdout)["series"]
    assert series["verdict"] != "leak" and "leak" in [event["verdict"] for event in series["events"]]


def test_no_match_says_what_was_looked_for(url):
    done = run(url, "--selector", 'namespace="nowhere"')
    assert done.returncode == 2
    assert 'DCGM_FI_DEV_FB_USED{namespace="nowhere"}' in done.stderr and "to 2026-05-28" in done.stderr


def test_a_bad_query_gets_prometheus_own_reason(url):
    done = run(url, "--query", "memory=sum(")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "parse error" in done.stderr


def as_a_managed_service(url, service):
    """The real Prometheus, under the limits that the service documents."""

    def answer(fields, _):
        query = fields.get("query") or fields["match[]"]
        route = "series" if "match[]" in fields else "query_range" if "step" in fields else "query"
        if re.search("__name__(=~|!)", query):
            return 400, {"status": "error", "error": "this matcher is unsupported on __name__"}
        if service == "azure" and route == "series":
            if "~" in query:
                return 400, {"error": {"code": "BadRequest", "message": "no regular expressions"}}
            fields["start"] = max(float(fields["start"]), float(fields["end"]) - 12 * HOUR)
        reply = urllib3.request("GET", f"{url}/api/v1/{route}", fields=fields)
        return reply.status, reply.json()

    return server(answer)


def histories(url, selector):
    prometheus, window = Prometheus(AnalyzeSettings(prometheus=url)), Window(END, 600, 2 * DAY // 600)
    pods = find_pods(prometheus, BUILT_IN, selector, window)
    read = {pod.name.pod: read_pod(prometheus, pod, window, may_zoom=False)[0] for pod in pods}
    return {name: [write_trace(trace) for trace in traces] for name, traces in read.items()}


@pytest.mark.parametrize(
    ("service", "selector"),
    [("google", 'namespace!="own"'), ("azure", 'namespace!="own"'), ("azure", 'pod=~"(old|triton)-.*"')],
)
def test_managed_services_give_the_same_histories(url, service, selector):
    with as_a_managed_service(url, service) as address:
        found = histories(address, selector)
    assert "old-0" in found and "requests:stream" in found[REPLICAS[0]][0]  # old-0 has been gone for a day
    assert found == histories(url, selector)


def test_more_than_11000_points_come_in_pages(url):
    window = Window(END, 5, 25_001)
    (result,) = Prometheus(AnalyzeSettings(prometheus=url)).range("vector(time())", window)
    np.testing.assert_array_equal(result.values, window.times)


def test_an_interrupt_ends_it_quietly_while_its_workers_wait_for_replies(url):
    waiting, over = threading.Event(), threading.Event()

    def answer(fields, _):
        if "step" in fields and REPLICAS[0] in fields["query"]:
            waiting.set()
            over.wait()
        route = "series" if "match[]" in fields else "query_range" if "step" in fields else "query"
        reply = urllib3.request("GET", f"{url}/api/v1/{route}", fields=fields)
        return reply.status, reply.json()

    with server(answer) as address:
        flags = ["--prometheus", address, "--until", str(END), "--prometheus-timeout", "1h"]
        line = ["env", "--default-signal=INT", *COMMAND, "analyze", *flags]  # a script's `&` makes it ignored
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert waiting.wait(120)
                process.send_signal(signal.SIGINT)
                assert "Traceback" not in process.communicate(timeout=120)[1] and process.returncode
            finally:
                over.set()
