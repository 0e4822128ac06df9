"""GPU memory from NVML, through a child process that can be abandoned when the driver hangs."""

import contextlib
import ctypes
import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from triton_watchdog.core.errors import SourceError
from triton_watchdog.core.observation import Gpu, GpuSample, Usage
from triton_watchdog.samplers.source import Sampler

LIBRARY = "libnvidia-ml.so.1"
ANSWER_SECONDS = 5
FIRST_ANSWER_SECONDS = 30  # initialising eight GPUs without persistence mode is slow
LONGEST_RETRY_SECONDS = 300
MAX_UNKILLABLE = 3
TRANSLATES_PIDS = 565  # the first driver that gives PIDs and their memory in the caller's namespace
HOST_PID_NAMESPACE = "pid:[4026531836]"  # fixed in the kernel

_FAULT_FIX = (
    "Check nvidia-smi and the kernel log on the node. After a driver upgrade, reboot. "
    "If only containers lost their GPUs, as after `systemctl daemon-reload`, restart them."
)


class NvmlSampler(Sampler[GpuSample]):
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._abandoned: list[subprocess.Popen[bytes]] = []
        self._error: SourceError | None = None
        self._lacks_library = False
        self._retry_at = 0.0
        self._retry_seconds = 1.0
        self._known: dict[str, Gpu] = {}

    def sample(self, *, fresh: bool) -> GpuSample:
        self._abandoned = [child for child in self._abandoned if child.poll() is None]
        if self._error and (time.monotonic() < self._retry_at or len(self._abandoned) >= MAX_UNKILLABLE):
            raise self._error.with_traceback(None)
        if self._error and self._lacks_library and not _library_loads():
            raise self._error.with_traceback(None)
        try:
            reply = self._ask()
        except SourceError as error:
            self.close()
            never_there = error.state == "missing" and not self._known
            self._retry_seconds = min(max(2 * self._retry_seconds, 60 * never_there), LONGEST_RETRY_SECONDS)
            self._error, self._retry_at = error, time.monotonic() + self._retry_seconds
            raise
        self._error, self._retry_seconds = None, 1.0
        gpus = self._gpus(reply["gpus"])
        if any(gpu.lost for gpu in gpus):
            self.close()  # an open session would block the reset that brings the GPU back
        return GpuSample(reply["driver"], gpus, pids_are_local(reply["driver"]))

    def interrupt(self) -> None:
        if child := self._child:
            child.kill()

    def close(self) -> None:
        child, self._child = self._child, None
        if child is None:
            return
        child.kill()
        for pipe in filter(None, (child.stdin, child.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()
        try:
            child.wait(0.2)
        except subprocess.TimeoutExpired:
            self._abandoned.append(child)

    def _ask(self) -> Any:
        timeout = ANSWER_SECONDS if self._child else FIRST_ANSWER_SECONDS
        if self._child is None:
            command = [sys.executable, "-P", str(Path(__file__).with_name("nvml_child.py"))]
            pipe = subprocess.PIPE
            self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        questions, answers = self._child.stdin, self._child.stdout
        assert questions and answers
        try:
            questions.write(b"\n")
            questions.flush()
            if not select.select([answers], [], [], timeout)[0]:
                raise SourceError(f"NVML gave no answer within {timeout} s.", _FAULT_FIX, "hung")
            reply = json.loads(answers.readline())
        except (OSError, ValueError):
            raise SourceError("The process that calls NVML crashed.", _FAULT_FIX) from None
        self._lacks_library = reply.get("no_library", False)
        if reply.get("absent"):
            raise SourceError(f"{reply['error']}.", _how_to_get_the_driver(), "missing")
        if "error" in reply:
            raise SourceError(f"{reply['error']}.", _FAULT_FIX)
        return reply

    def _gpus(self, listed: list[dict[str, Any]]) -> tuple[Gpu, ...]:
        """A lost GPU may have no UUID any more, or leave the list; what was there before says which it is."""
        gpus = {item["uuid"]: _gpu(item) for item in listed if "uuid" in item}
        nameless = {item["index"]: item for item in listed if "uuid" not in item}
        present = {gpu.parent or gpu.uuid for gpu in gpus.values()}
        for before in self._known.values():
            if (before.parent or before.uuid) not in present:
                item = nameless.get(before.index, {"error": "no longer listed", "lost": True})
                names = {"uuid": before.uuid, "name": before.name, "parent": before.parent}
                gpus[before.uuid] = _gpu(item | names | {"index": before.index})
        for index in nameless.keys() - {gpu.index for gpu in gpus.values()}:
            if nameless[index]["lost"]:  # else it is a GPU that this container may not open
                gpus[f"index-{index}"] = _gpu(nameless[index] | {"uuid": f"index-{index}"})
        self._known = {uuid: gpu for uuid, gpu in gpus.items() if not uuid.startswith("index-")}
        return tuple(gpus.values())


def _how_to_get_the_driver() -> str:
    in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    is_asked_for = os.environ.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void", "none")
    if in_a_pod:
        steps = (
            "This cluster ignores NVIDIA_VISIBLE_DEVICES. Under GPU Operator, set the pod's runtimeClassName to "
            "nvidia, or with its NRI plugin set the chart's gpu to nri. "
            "GKE, Bottlerocket and AL2023 give a sidecar no GPU."
            if is_asked_for
            else "For each process's share, set NVIDIA_VISIBLE_DEVICES=all, or the chart's gpu to variable."
        )
        return f"Nothing, if each GPU's total from Triton's metrics is enough. {steps}"
    steps = (
        "In a container, use the NVIDIA runtime, with utility in NVIDIA_DRIVER_CAPABILITIES."
        if is_asked_for
        else "In a container, set NVIDIA_VISIBLE_DEVICES=all and NVIDIA_DRIVER_CAPABILITIES=utility, "
        "and use the NVIDIA runtime."
    )
    return f"Nothing, on a machine without a GPU. {steps}"


def _library_loads() -> bool:
    """Far cheaper than starting a child to find out. Nothing in the library is called."""
    try:
        ctypes.CDLL(LIBRARY)
    except OSError:
        return False
    return True


def _gpu(item: dict[str, Any]) -> Gpu:
    return Gpu(
        uuid=item["uuid"],
        name=item.get("name", ""),
        index=item["index"],
        memory=Usage(item["used"], item["total"]) if "used" in item else None,
        processes=dict(item.get("processes", ())),
        lost=item.get("lost", False),
        error=item.get("error", ""),
        parent=item.get("parent"),
        is_unified=item.get("unified", False),
    )


def pids_are_local(driver_version: str) -> bool:
    major = driver_version.partition(".")[0]
    if major.isdigit() and int(major) >= TRANSLATES_PIDS:
        return True
    try:
        return str(Path("/proc/self/ns/pid").readlink()) == HOST_PID_NAMESPACE
    except OSError:
        return False
