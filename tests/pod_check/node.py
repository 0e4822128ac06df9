"""A Kubernetes node in QEMU, with software emulation. Its API server runs outside, at full speed."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import urllib3
import yaml

from tests.pod_check.images import debian, run
from tests.support.monitoring import Programs
from tests.support.needs import program
from tests.support.waiting import wait_for
from triton_watchdog.commands.child import Child

PACKAGES = ["containerd", "runc", "iproute2", "kmod", "linux-image-amd64", "initramfs-tools"]
PORTS = {"triton": 8000, "watchdog": 19277, "kubelet": 10250}


# The guest's own containerd unpacks the images here, since under emulation that takes a quarter of an hour.
_IMPORT = """
printf 'version = 2\\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]' >/import.toml
mount -t proc proc /proc
containerd --config /import.toml --log-level fatal &
until ctr version >/dev/null 2>&1; do sleep 1; done
for archive in /images/*.tar; do ctr -n k8s.io image import "$archive"; done
kill $! && wait
rm -r /images /run/containerd
"""


def make_disk(folder, archives, models, api):
    root, disk = debian(folder / "guest", PACKAGES), folder / "disk.raw"
    for name in ("images", "models", "claim", "var/lib/containerd"):
        shutil.rmtree(root / name, ignore_errors=True)
        (root / name).mkdir()
    (root / "claim").chmod(0o777)
    for archive in archives:
        os.link(archive, root / "images" / archive.name)
    run("unshare", "--mount", "--pid", "--net", "--fork", "chroot", root, "sh", "-ec", _IMPORT)
    for model in models:
        model.write(root / "models")
    shutil.copy(Path(program("kube-apiserver")).resolve().with_name("kubelet"), root / "usr/local/bin")
    shutil.copy(Path(__file__).with_name("init"), root)
    (root / "kubeconfig").write_text(
        yaml.safe_dump(api.kubeconfig("10.0.2.2"))
    )  # QEMU's name for our loopback
    disk.unlink(missing_ok=True)
    run("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "6G")
    return disk


class Node:
    def __init__(self, addresses):
        self.triton_url, self.watchdog_url = (f"http://{addresses[one]}" for one in ("triton", "watchdog"))
        self._kubelet = f"https://{addresses['kubelet']}"
        self._client = urllib3.PoolManager(cert_reqs="CERT_NONE", timeout=600, retries=False)
        urllib3.disable_warnings()

    def run(self, pod, container, command):
        """As `kubectl exec` would. The command is split at its spaces."""
        query = urlencode({"cmd": command})
        return self._client.request(
            "POST", f"{self._kubelet}/run/default/{pod}/{container}?{query}"
        ).data.decode()

    def log(self, pod, container):
        return self._client.request(
            "GET", f"{self._kubelet}/containerLogs/default/{pod}/{container}"
        ).data.decode()


@contextmanager
def node(folder, disk, api):
    with Programs(folder) as programs:
        addresses = {name: programs.port().address for name in PORTS}
        forwards = ",".join(f"hostfwd=tcp:{addresses[name]}-:{port}" for name, port in PORTS.items())
        (kernel,), (initrd,) = ((folder / "guest/boot").glob(f"{name}*") for name in ("vmlinuz", "initrd"))
        command = ["qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", "max", "-smp", "2", "-m", "4G"]
        command += ["-nographic", "-no-reboot", "-kernel", kernel, "-initrd", initrd]
        command += ["-append", "root=/dev/vda rw console=ttyS0 net.ifnames=0 init=/init panic=1"]
        command += [
            "-drive",
            f"file={disk},format=raw,if=virtio,cache=unsafe",
            "-nic",
            f"user,model=virtio,{forwards}",
        ]
        (log := folder / "console.log").unlink(missing_ok=True)
        qemu = Child.logged(list(map(str, command)), os.environ, log)
        programs.callback(qemu.stop, grace=0)

        def has_joined():
            assert qemu.running, f"the virtual machine ended; see {log}"
            return api.request("GET", "api/v1/nodes/node").status == 200

        wait_for(has_joined, 900, "the node", every=2)
        yield Node(addresses)
