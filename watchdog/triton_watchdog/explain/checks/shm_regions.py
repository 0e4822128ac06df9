"""Shared-memory regions that nobody removes: those that clients register, and those of a killed server."""

import shlex
from collections.abc import Mapping

from triton_watchdog.accounting.holders import SERVER, SHM
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import SHM_REGIONS
from triton_watchdog.core.units import format_size
from triton_watchdog.core.words import counted
from triton_watchdog.explain.check import RisenCount, ServerState, ServerView

LARGE_SHARE = 0.1  # of /dev/shm or of the memory limit
MOST_NAMED = 20


def check(view: ServerView, server: ServerState) -> list[Finding]:
    piling_up = (one for one in view.counts if one.use.resource == SHM_REGIONS and one.per_hour)
    found = [_registered(one, view.settings.triton_url) for one in piling_up]
    if orphans := view.account.host.orphaned_regions:
        limits = filter(None, map(view.account.memory.limits.get, (SERVER, SHM)))
        found.append(
            _orphaned(orphans, any(sum(orphans.values()) > LARGE_SHARE * one.limit for one in limits))
        )
    return found


def _registered(count: RisenCount, url: str) -> Finding:
    return Finding(
        id="shm_regions",
        kind="shm_regions",
        severity="warning",
        summary=(
            f"Shared-memory regions are piling up: from {count.lowest:,.0f} registered to {count.use.used:,.0f}, and "
            f"{count.per_hour:,.0f} more each hour. Triton keeps each one mapped until it is unregistered."
        ),
        remedy=(
            "Make the client reuse its regions, or unregister each when done. Their names usually tell which "
            f"client it is: `curl {shlex.quote(f'{url}/v2/systemsharedmemory/status')}`."
        ),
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
