"""Puts a model on a real Triton to sleep with no watchdog, so that only the stand-in is under test."""

import json
import subprocess

import psutil
import pytest
import urllib3
from tritonclient import grpc

from tests.support.models import ensemble
from tests.support.triton import EXPLICIT
from triton_watchdog.actions.sleep import eligibility, stand_in
from triton_watchdog.core.observation import ServerProcess, Usage
from triton_watchdog.triton.metrics_page import parse_metrics

QUICK_LOADS = (*EXPLICIT, "--disable-auto-complete-config")  # which would start each stub twice


def served_config(triton, model):
    return urllib3.request("GET", f"{triton.url}/v2/models/{model}/config", timeout=120).json()


def served_versions(triton, model):
    index = triton.post("/v2/repository/index", {"ready": True}).json()
    return sorted(int(entry["version"]) for entry in index if entry["name"] == model)


def server_process(triton):
    arguments = tuple(psutil.Process(triton.pid).cmdline())
    return ServerProcess(triton.pid, 0, arguments, (str(triton.repository),), "explicit", True)


def pinned_ensemble(name, *steps, **options):
    """One whose steps may sleep."""
    return ensemble(name, *steps, config="version_policy { specific { versions: [1] } }", **options)


def obstacle(triton, model):
    config, shm = served_config(triton, model), psutil.disk_usage(f"/proc/{triton.pid}/root/dev/shm")
    server, folder = server_process(triton), triton.repository / model
    return eligibility.obstacle(config, {}, server, folder, triton.version, Usage(shm.used, shm.total))


def load_with(triton, model, config=None, files=None):
    """Over gRPC, since a load over HTTP stalls other clients."""
    with grpc.InferenceServerClient(triton.grpc_address) as client:
        client.load_model(model, config=config and json.dumps(config), files=files)


def put_to_sleep(triton, model, note="note"):
    config, arguments = served_config(triton, model), server_process(triton).arguments
    labels = stand_in.read_labels(config, triton.repository / model)
    load_with(
        triton, model, *stand_in.load_request(config, served_versions(triton, model), note, arguments, labels)
    )


def after_mounting(command):
    """A `wrapper` for Triton, which alone sees the mount. Skips without the right to mount."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    return ["unshare", "--mount", "sh", "-c", f'{command} && exec "$@"', "-"]


def is_asleep(triton, model):
    return stand_in.note(served_config(triton, model)) is not None


def metrics_page(triton):
    return urllib3.request("GET", triton.metrics_url, timeout=120).data.decode()


def wake_seconds(triton, model):
    return parse_metrics(metrics_page(triton).encode()).wake_seconds[model]
