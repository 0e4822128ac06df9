"""What a real Prometheus cannot be made to do: demand a token, fail in part, sit behind a private CA."""

import json
import ssl

import numpy as np
import pytest
import trustme

from tests.support.analyze import analyze
from tests.support.answering import server
from triton_watchdog.commands.analyze.replicas import workload
from triton_watchdog.config.analyze import AnalyzeSettings
from triton_watchdog.core.errors import UserError
from triton_watchdog.readers.prometheus.client import Prometheus, Result, Window
from triton_watchdog.readers.prometheus.discovery import Pod, PodName, PodQuery
from triton_watchdog.readers.prometheus.pod import read_pod
from triton_watchdog.readers.prometheus.queries import BUILT_IN

TOKEN = "s3cr3t-t0ken"
WINDOW = Window(1_780_000_000, 60, 10)


def success(data, **extra):
    return 200, {"status": "success", "data": data, **extra}


def ask(url, **settings):
    return Prometheus(AnalyzeSettings(prometheus=url, **settings)).series("up", WINDOW)


def test_a_pod_that_cannot_be_read_is_reported_and_no_secret_is(tmp_path):
    def answer(fields, headers):
        if headers["Authorization"] != f"Bearer {TOKEN}" or headers["X-Scope-OrgID"] != "team":
            return 401, "no"
        if "match[]" in fields:
            pods = ("good", "bad") if "working_set" in fields["match[]"] else ()
            return success([{"pod": pod, "container": "c"} for pod in pods])
        if 'pod="bad"' in fields["query"]:
            return 500, f"failed for {headers['Authorization']}"
        times = np.arange(float(fields["start"]), float(fields["end"]), float(fields["step"])).tolist()
        result = [{"metric": {"container": "c"}, "values": [[time, "1e9"] for time in times]}]
        return success({"result": result}, warnings=[f"a store is down ({TOKEN})"])

    (tmp_path / "token").write_text(TOKEN + "\n")
    flags = ["--prometheus-token", f"@{tmp_path}/token", "--prometheus-header", "X-Scope-OrgID: team"]
    with server(answer) as url:
        done = analyze(
            "--prometheus", url, *flags, "--since", "3h", "--json", "--html", tmp_path / "out.html"
        )
    report = json.loads(done.stdout)
    assert done.returncode == 2  # no leak was found, but not every pod was seen
    assert [series["name"] for series in report["series"]] == ["good: container/c"]
    assert "a store is down" in report["notes"][-2] and "Could not read 1 pod (bad)" in report["notes"][-1]
    assert TOKEN not in done.stdout + done.stderr + (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (401, "no", "--prometheus-token"),
        (302, "", "redirects"),
        (200, "<html>", "does not answer as Prometheus"),
        (200, {"status": "success", "data": [1]}, "does not answer as Prometheus"),
        (422, {"status": "error", "error": "too many samples"}, "too many samples"),
    ],
)
def test_a_refusal_names_its_cause(status, body, reason):
    with server(lambda *_: (status, body)) as url, pytest.raises(UserError, match=reason):
        ask(url)


def test_a_busy_server_is_asked_again():
    answers = iter([(503, "busy"), success([{"pod": "a"}])])
    with server(lambda *_: next(answers)) as url:
        assert ask(url) == [{"pod": "a"}]


def test_a_password_in_the_url_is_sent_but_not_shown():
    seen = []

    def refuse(_, headers):
        seen.append(headers["Authorization"])
        return 403, ""

    with server(refuse) as url, pytest.raises(UserError) as error:
        ask(url.replace("//", "//me:p%40ss@") + "/graph")
    assert seen == ["Basic bWU6cEBzcw=="]
    assert str(error.value).startswith(f"{url} answered 403")


def test_a_private_ca(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with server(lambda *_: success([]), tls) as url:
        assert ask(url, prometheus_ca_file=tmp_path / "ca.pem") == []
        with pytest.raises(UserError, match="--prometheus-ca-file"):
            ask(url)


def test_a_restarted_container_replaces_the_one_that_lingers():
    class Replies:
        def range(self, expression, window):
            rows = np.arange(window.points)
            old, new = np.where(rows < 7, 900.0, np.nan), np.where(rows >= 5, 100.0, np.nan)
            return [
                Result({"container": "c", "id": "new"}, new),
                Result({"container": "c", "id": "old"}, old),
            ]

    pod = Pod(PodName("", "", "a"), {"memory": PodQuery(BUILT_IN[0], {"pod": "a"})})
    (trace,) = read_pod(Replies(), pod, WINDOW, may_zoom=False)[0]
    assert trace.memory_bytes.tolist() == [900] * 5 + [100] * 5
    assert np.flatnonzero(np.diff(trace.process_start)).tolist() == [4]


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ("triton-7d9f6c5b4-x7k2p", "triton-*"),
        ("triton-embed-12", "triton-embed-*"),
        ("triton-embeddings-x7k2p", "triton-embeddings-*"),
        ("triton-embed", "triton-embed"),
    ],
)
def test_workload_of_a_pod(pod, expected):
    assert workload(PodName("", "", pod)) == expected
