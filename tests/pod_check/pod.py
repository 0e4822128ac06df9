"""The example chart's pod, on the emulated node."""

import json
import time
from contextlib import suppress

import urllib3

from tests.pod_check import images
from tests.support.kubernetes import example_chart, pod_of
from tests.support.waiting import wait_for
from triton_watchdog.core.units import MIB

LIMIT = 400 * MIB
NAMESPACE = "api/v1/namespaces/default"
SIDECAR = "triton-watchdog"


def create(api, document, namespace="default"):
    reply = api.create(document, namespace)
    assert reply.status == 201, reply.data
    return reply.json()


def make_claim(api):
    """Bound by hand, since no controller runs."""
    room = {"storage": "1Gi"}
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": room}, "volumeName": "records"}
    head = {"apiVersion": "v1", "metadata": {"name": "records"}}
    claim = create(api, head | {"kind": "PersistentVolumeClaim", "spec": spec})
    bound_to = {key: claim["metadata"][key] for key in ("name", "namespace", "uid")}
    spec = {
        "accessModes": ["ReadWriteMany"],
        "capacity": room,
        "hostPath": {"path": "/claim"},
        "claimRef": bound_to,
    }
    create(api, head | {"kind": "PersistentVolume", "spec": spec}, None)
    api.request("PATCH", f"{NAMESPACE}/persistentvolumeclaims/records/status", {"status": {"phase": "Bound"}})


class Pod:
    """It differs from a user's only by its values, and by using the node's network, which saves a CNI plugin."""

    def __init__(self, name, api, node, folder, settings=None, actions=None):
        self.name, self.node, self._api, self._folder = name, node, api, folder
        self._path = f"{NAMESPACE}/pods/{name}"
        # Emulation is some twenty times slower, so the sidecar gets more CPU.
        room = {"limits": {"cpu": 2}, "requests": {"cpu": "200m"}}
        watchdog = {"image": images.WATCHDOG, "heap": True, "state": {"claim": "records"}, "resources": room}
        quick = {"interval": "3s", "confirm_after": "90s", "expose_page": "*", "triton_timeout": "20s"}
        values = {
            "image": images.TRITON,
            "gpus": 0,
            "resources": {
                "limits": {"cpu": 2, "memory": LIMIT},
                "requests": {"cpu": "500m", "memory": 300 * MIB},
            },
            "models": {"persistentVolumeClaim": None, "hostPath": {"path": "/models"}},
            "triton-watchdog": watchdog | {"settings": quick | (settings or {}), "actions": actions or {}},
        }
        self._objects = example_chart(values, release=name)

    def __enter__(self):
        pod = pod_of(self._objects["Deployment"], self.name)
        pod["spec"] |= {"nodeName": "node", "hostNetwork": True}
        create(self._api, self._objects["ConfigMap"])
        create(self._api, pod)
        try:
            self.until(lambda: self.ready_since() and self.report(), "the pod to be ready", 900)
        except AssertionError:
            self._save_logs()
            raise
        return self

    def __exit__(self, error, *_):
        self._save_logs()
        if not error:
            self._api.request("DELETE", self._path)
            self.until(lambda: self._api.request("GET", self._path).status == 404, "the pod to go")

    def _save_logs(self):
        (self._folder / f"{self.name}.json").write_text(json.dumps([self._status(), self.report()], indent=1))
        for container in ("triton", SIDECAR):
            (self._folder / f"{self.name}-{container}.log").write_text(self.node.log(self.name, container))

    def until(self, condition, what, seconds=600):
        return wait_for(condition, seconds, f"{what}; the logs are in {self._folder}", every=2)

    def report(self):
        """None while the daemon is down or has taken no sample."""
        with suppress(urllib3.exceptions.HTTPError):
            url, headers = f"{self.node.watchdog_url}/api/v1/status", {"Connection": "close"}
            report = urllib3.request("GET", url, headers=headers, timeout=60, retries=False).json()
            return report if report["time"] else None

    def findings(self, kind):
        return [one for one in (self.report() or {}).get("findings", ()) if one["kind"] == kind]

    def finding(self, kind):
        return self.until(lambda: self.findings(kind), kind)[0]

    def memory(self, series):
        return next(one["memory_bytes"] for one in self.report()["series"] if one["name"] == series)

    def run(self, command):
        """In the sidecar. The kubelet gives no output of a command that fails, as `analyze` does on a leak."""
        return self._run_python(f"import os; os.system({command!r})")

    def _run_python(self, code):
        command = f"python -c exec(bytes.fromhex('{code.encode().hex()}'))"  # a word may have no spaces
        return self.node.run(self.name, SIDECAR, command)

    def kill(self, which):
        """The sidecar's first process or its second, the daemon. Waits until the daemon is back."""
        code = f"import psutil; [one for one in psutil.process_iter() if 'sidecar' in one.cmdline()][{which}].kill()"
        self._run_python(code)
        self.until(lambda: not self.report(), "the daemon to die", 60)
        self.until(self.report, "the daemon to be back")
        time.sleep(15)  # for the kubelet to report what it saw

    def patch_settings(self, data):
        path = f"{NAMESPACE}/configmaps/{self._objects['ConfigMap']['metadata']['name']}"
        assert self._api.request("PATCH", path, {"data": data}).status == 200

    def resize(self, limit):
        container = {"name": "triton", "resources": {"limits": {"memory": limit}}}
        reply = self._api.request("PATCH", f"{self._path}/resize", {"spec": {"containers": [container]}})
        assert reply.status == 200, reply.data

    def ready_since(self):
        conditions = self._status().get("conditions", ())
        return next(
            (
                one["lastTransitionTime"]
                for one in conditions
                if (one["type"], one["status"]) == ("Ready", "True")
            ),
            None,
        )

    def restarts(self):
        return {name: self._containers()[name]["restartCount"] for name in ("triton", SIDECAR)}

    def last_end(self, container):
        return self._containers()[container]["lastState"]["terminated"]

    def _containers(self):
        status = self._status()
        return {one["name"]: one for one in (*status["containerStatuses"], *status["initContainerStatuses"])}

    def _status(self):
        return self._api.request("GET", self._path).json()["status"]
