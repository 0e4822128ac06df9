"""Shared-memory regions that nobody removes: those that clients register, and those of a killed server."""

import shlex
from collections.abc import Mapping

from triton_watchdog.accounting.holders import SERVER, SHM
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import SHM_REGIONS
from triton_watchdog.core.units import format_size
from triton_watchdog.core.words import counted, sentences
from triton_watchdog.detect.thresholds import RETAINED_BYTES
from triton_watchdog.explain.check import RisenCount, ServerState, ServerView

LARGE_SHARE = 0.1  # of /dev/shm or of the memory limit
MOST_NAMED = 20


def check(view: ServerView, server: ServerState) -> list[Finding]:
    piling_up = (one for one in view.counts if one.use.resource == SHM_REGIONS and one.per_hour)
    found = [_registered(view, one) for one in piling_up]
    if not found and view.account.memory.in_client_regions >= RETAINED_BYTES:
        found = [_registered(view, None)]
    if orphans := view.account.host.orphaned_regions:
        limits = filter(None, map(view.account.memory.limits.get, (SERVER, SHM)))
        found.append(
            _orphaned(orphans, any(sum(orphans.values()) > LARGE_SHARE * one.limit for one in limits))
        )
    return found


def _registered(view: ServerView, piling_up: RisenCount | None) -> Finding:
    size, url = view.account.memory.in_client_regions, f"{view.settings.triton_url}/v2/systemsharedmemory"
    rise = (
        None
        if piling_up is None
        else (
            f"Shared-memory regions are piling up: from {piling_up.lowest:,.0f} registered to "
            f"{piling_up.use.used:,.0f}, and {piling_up.per_hour:,.0f} more each hour."
        )
    )
    return Finding(
        id="shm_regions",
        kind="shm_regions",
        severity="warning" if piling_up else "info",
        summary=sentences(
            rise,
            f"Regions that clients have registered hold {format_size(size)} of Triton's memory."
            if size
            else None,
            "Triton keeps each one mapped until it is unregistered.",
        ),
        remedy=(
            "Make the client reuse its regions, or unregister each when done. Their names usually tell which "
            f"client it is: `curl {shlex.quote(f'{url}/status')}`. To free one that is no longer used: "
            f"`curl -X POST {shlex.quote(f'{url}/region/NAME/unregister')}`."
        ),
        series=(SHM,) if size else (),
        evidence=("CUDA regions are listed at /v2/cudasharedmemory/status.",),
    )


def _orphaned(sizes: Mapping[str, int], is_large: bool) -> Finding:
    largest = sorted(sizes, key=lambda name: (-sizes[name], name))[:MOST_NAMED]
    command = shlex.join(["rm", *(f"/dev/shm/{name}" for name in largest)])
    return Finding(
        id="shm_regions:orphaned",
        kind="shm_regions",
        severity="warning" if is_large else "info",
        summary=(
            f"An earlier Triton left {counted(len(sizes), 'region')} in /dev/shm. "
            f"That is {format_size(sum(sizes.values()))} of memory that no stub uses."
        ),
        remedy=f"Unless a Triton in another pod shares this /dev/shm, run this in Triton's container: `{command}`.",
    )
