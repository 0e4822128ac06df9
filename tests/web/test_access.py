"""Who gets the page and the API."""

import subprocess
import sys
from wsgiref.util import FileWrapper, setup_testing_defaults

import pytest
import urllib3

from tests.support.daemon import Daemon
from tests.support.monitoring_reports import FixedView, full_report, traces_of
from tests.support.needs import ROOT, program, unavailable
from triton_watchdog.config.daemon import Settings
from triton_watchdog.config.load import load
from triton_watchdog.core.errors import UserError
from triton_watchdog.web.access import Access
from triton_watchdog.web.routes import Application

OPEN = {"/metrics", "/healthz", "/triton/livez"}
ALL = {*OPEN, "/", "/runbook", "/api/v1/status", "/api/v1/trace"}


def served(peer, host, *exposed_as, listen=("0.0.0.0", "0.0.0.0")):
    access = Access(*listen, Settings(expose_page=exposed_as).expose_page)
    application = Application(FixedView(full_report(), traces_of(full_report())), None, access)
    statuses = {}
    for route in ALL:
        environ = {"REMOTE_ADDR": peer, "HTTP_HOST": host, "PATH_INFO": route, "QUERY_STRING": ""}
        environ |= {"HTTP_X_FORWARDED_FOR": "127.0.0.1", "wsgi.file_wrapper": FileWrapper}
        setup_testing_defaults(environ)
        application(environ, lambda status, _, route=route: statuses.update({route: status}))
    return {route for route, status in statuses.items() if status != "403 Forbidden"}


@pytest.mark.parametrize(
    ("peer", "host", "exposed_as", "routes"),
    [
        ("127.0.0.1", "localhost:8080", [], ALL),  # a forwarded port
        ("::1", "[::1]:19277", [], ALL),
        ("::ffff:127.0.0.1", "127.0.0.1", [], ALL),
        ("127.0.0.1", "rebound.example:19277", [], OPEN),
        ("127.0.0.1", "localhost.rebound.example", [], OPEN),
        ("127.0.0.1", "127.0.0.1.rebound.example", [], OPEN),
        ("127.0.0.6", "localhost", [], OPEN),  # a service mesh
        ("192.0.2.7", "192.0.2.1:19277", [], OPEN),
        ("192.0.2.7", "localhost:19277", [], OPEN),
        ("192.0.2.7", "WD.example.:443", ["wd.Example"], ALL),
        ("192.0.2.7", "[2001:db8::1]", ["[2001:db8::1]"], ALL),
        ("192.0.2.7", "other.example", ["wd.example"], OPEN),
        ("192.0.2.7", "other.example", ["*"], ALL),
    ],
)
def test_routes_by_peer_and_host(peer, host, exposed_as, routes):
    assert served(peer, host, *exposed_as) == routes


def test_a_daemon_on_one_address_serves_its_own_machine_there():
    assert served("192.0.2.1", "gpu-1:19277", listen=("gpu-1", "192.0.2.1")) == ALL
    assert served("192.0.2.7", "gpu-1:19277", listen=("gpu-1", "192.0.2.1")) == OPEN


def test_the_setting_takes_names_and_reaches_the_server(tmp_path):
    with pytest.raises(UserError, match="no scheme or port"):
        load(Settings, {"expose_page": ["wd.example:443"]})
    with Daemon(tmp_path, "--expose-page", "wd.example") as daemon:
        named, other = (
            urllib3.request("GET", daemon.url, headers={"Host": host}, timeout=60)
            for host in ("wd.example", "other.example")
        )
    assert (named.status, other.status) == (200, 403) and b"--expose-page" in other.data


# Both ends of the link are in namespaces of this test's own, which end with it.
ACROSS_A_LINK = """
import subprocess, sys
from tests.support.monitoring_reports import FixedView, full_report
from triton_watchdog.web.server import WebServer

peer = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=-1, stdout=-1)
peer.stdout.readline()
there = f"nsenter --target {peer.pid} --net"
for line in (
    "ip link set lo up",
    f"ip link add near type veth peer name far netns {peer.pid}",
    "ip address add 192.0.2.1/30 dev near",
    "ip link set near up",
    f"{there} ip address add 192.0.2.2/30 dev far",
    f"{there} ip link set far up",
):
    subprocess.run(line.split(), check=True)
WebServer(("0.0.0.0", 19277), FixedView(full_report(), {})).start()
ask = '''
import http.client, sys
for route in "/metrics", "/healthz", "/api/v1/status":
    connection = http.client.HTTPConnection(sys.argv[1], 19277, timeout=60)
    connection.request("GET", route, headers={"Host": "localhost", "X-Forwarded-For": "127.0.0.1"})
    print(connection.getresponse().status)
'''
subprocess.run([*there.split(), sys.executable, "-c", ask, "192.0.2.1"], check=True)
subprocess.run([sys.executable, "-c", ask, "127.0.0.1"], check=True)
"""


def test_a_real_peer_gets_only_the_metrics_and_health():
    isolated = [program("unshare"), "--net"]
    if subprocess.run([*isolated, program("ip"), "link", "add", "type", "veth"]).returncode:
        unavailable("network namespaces and veth pairs cannot be made here")
    line = [*isolated, sys.executable, "-c", ACROSS_A_LINK]
    result = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert result.stdout.split() == ["200", "200", "403", "200", "200", "200"], result.stderr
