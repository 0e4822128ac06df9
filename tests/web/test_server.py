import json
import socket
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from urllib.parse import quote, urlsplit

import pytest
import urllib3

from tests.support.monitoring_reports import FixedView, full_report, serving, traces_of
from triton_watchdog.commands.demo.ports import Port
from triton_watchdog.core.errors import UserError
from triton_watchdog.web.server import WebServer

ROUTES = (
    "/",
    "/runbook",
    "/metrics",
    "/healthz",
    "/triton/livez",
    "/api/v1/status",
    "/api/v1/trace?series=host/tritonserver",
)


def get(url, method="GET"):
    return urllib3.request(method, url, timeout=60, retries=False)


@pytest.fixture
def view():
    return FixedView(full_report(), traces_of(full_report()))


@pytest.fixture
def url(view):
    with serving(view) as url:
        yield url


def test_status_is_the_report(url, view):
    reply = get(f"{url}/api/v1/status")
    assert reply.headers["Content-Type"] == "application/json"
    assert json.loads(reply.data) == view.current.to_json()


def test_health_fails_only_when_sampling_has_stalled(url, view):
    failing = tuple(replace(source, state="failing") for source in view.current.sources)
    view.current = replace(view.current, sources=failing, restart_due="A leak.")
    assert get(f"{url}/healthz").status == 200

    view.problem = "No sample for 3 min."
    reply = get(f"{url}/healthz")
    assert (reply.status, reply.data) == (503, b"No sample for 3 min.\n")
    assert b"triton_watchdog_stalled 1.0" in get(f"{url}/metrics").data


def test_tritons_liveness_fails_while_a_restart_is_due(url, view):
    assert get(f"{url}/triton/livez").status == 200

    view.current = replace(view.current, restart_due="The leak is in the server process.")
    reply = get(f"{url}/triton/livez")
    assert (reply.status, reply.data) == (503, b"The leak is in the server process.\n")


def test_a_stalled_watchdog_asks_for_no_restart(url, view):
    view.current = replace(view.current, restart_due="The leak is in the server process.")
    view.problem = "No sample for 3 min."
    assert get(f"{url}/triton/livez").status == 200


def test_a_fault_in_the_view_is_not_a_503_and_shows_no_detail(url, view):
    view.report = lambda: 1 / 0
    reply = get(f"{url}/triton/livez")
    assert reply.status == 500
    assert b"ZeroDivision" not in reply.data


@pytest.mark.parametrize("route", ROUTES)
def test_routes_are_read_only(url, route):
    assert get(url + route).status == 200
    head = get(url + route, "HEAD")
    assert (head.status, head.data) == (200, b"")
    assert {get(url + route, method).status for method in ("POST", "PUT", "DELETE")} == {405}


@pytest.mark.parametrize(
    ("route", "status", "words"),
    [
        ("/status", 404, "/api/v1/status"),
        ("/api/v1/trace", 400, "Name a series"),
        ("/api/v1/trace?series=%ff", 404, "No series"),
        ("/?last=soon", 400, "'soon' is not a duration"),
        ("/?sort=size", 400, "choose one of verdict, name"),
        ("/?show=charts&page=0", 400, "from 1"),
    ],
)
def test_a_bad_request_gets_one_line(url, route, status, words):
    reply = get(url + route)
    assert reply.status == status
    (line,) = reply.data.decode().splitlines()
    assert words in line


def test_a_download_has_a_harmless_file_name():
    model = 'a"b\r\nSet-Cookie: x/../é'
    report = full_report(model)
    with serving(FixedView(report, traces_of(report))) as url:
        reply = get(f"{url}/api/v1/trace?series={quote(f'host/model/{model}')}")
    assert reply.headers["Content-Disposition"] == 'attachment; filename="host-model-a-b--Set-Cookie--x.csv"'


def test_it_answers_beside_slow_senders_and_slow_readers(view):
    view.traces = traces_of(view.current, rows=100_000)  # more than a socket's buffers hold
    with serving(view) as url, ExitStack() as clients:
        for number in range(200):
            client = clients.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.connect(("127.0.0.1", urlsplit(url).port))
            request = f"GET {ROUTES[-1]} HTTP/1.1\r\nHost: localhost\r\n"
            client.sendall((request + "\r\n" * (number % 2)).encode())
        # Well short of the time after which idle connections are closed.
        assert urllib3.request("GET", f"{url}/metrics", timeout=25, retries=False).status == 200


def test_fifty_pages_that_wait_hold_up_no_scrape_and_no_probe(view):
    entered, release, trace = threading.Event(), threading.Event(), view.trace

    def held_trace(*arguments):
        entered.set()
        release.wait(300)
        return trace(*arguments)

    view.trace = held_trace
    with serving(view) as url, ExitStack() as clients:
        clients.callback(release.set)
        pages = []
        for number in range(50):
            pages.append(
                clients.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port), 120))
            )
            route = ("/?", "//?", f"{ROUTES[-1]}&")[number % 3]
            pages[-1].sendall(f"GET {route}last={number + 1}h HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert entered.wait(120)
        for route in ("/metrics", "/healthz", "/triton/livez", "/api/v1/status") * 2:
            assert get(url + route).status == 200
        release.set()
        assert {page.recv(12) for page in pages} == {b"HTTP/1.1 200"}


def test_pages_that_differ_are_each_drawn_once_for_a_report(url, view):
    asked, trace = [], view.trace
    view.trace = lambda name, seconds: asked.append(seconds) or trace(name)
    for last in ("1h", "2h") * 3:
        get(f"{url}/?series=host/tritonserver&last={last}")
    view.current = replace(view.current, time=view.current.time + 1)
    get(f"{url}/?series=host/tritonserver&last=1h")
    assert asked == [3600, 7200, 3600]


def test_stop_waits_for_no_request_and_frees_the_port(view):
    entered, release = threading.Event(), threading.Event()

    def hang():
        entered.set()
        release.wait(120)

    view.stalled = hang
    with closing(Port()) as port:
        address = ("127.0.0.1", port.number)
        server = WebServer(address, view)
        server.start()
        with socket.create_connection(address, timeout=60) as client:
            client.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert entered.wait(60)
            began = time.monotonic()
            server.stop()
            assert time.monotonic() - began < 60
            assert client.recv(1) == b""
        release.set()
        WebServer(address, view).stop()


def test_a_port_in_use_is_named(url, view):
    port = urlsplit(url).port
    with pytest.raises(
        UserError, match=f"^--listen: cannot listen on 127.0.0.1:{port}: Address already in use$"
    ):
        WebServer(("127.0.0.1", port), view)
