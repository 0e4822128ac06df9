"""A GPU that the driver can no longer reach."""

from triton_watchdog.accounting.gpu_shares import label
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.words import sentences
from triton_watchdog.explain.check import ServerState, ServerView


def check(view: ServerView, server: ServerState) -> list[Finding]:
    return [
        Finding(
            id=f"gpu_lost:{gpu.uuid}",
            kind="gpu_lost",
            severity="critical",
            summary=f"{label(gpu)} is lost: the driver can no longer reach it, and requests that use it will fail.",
            remedy="Drain the node and reboot it. `dmesg | grep Xid` there shows the cause.",
            evidence=(sentences(gpu.name, f"{gpu.uuid}: {gpu.error}."),),
        )
        for gpu in view.account.gpus.lost
    ]
