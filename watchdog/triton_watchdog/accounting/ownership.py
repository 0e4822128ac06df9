"""Whether what a total shows is Triton's doing. Other programs may share its GPU, cgroup or /dev/shm."""

from collections.abc import Mapping, Sequence

from triton_watchdog.accounting.holders import holder
from triton_watchdog.accounting.readings import Ownership
from triton_watchdog.core.verdicts import SeriesReport


def others_totals(series: Sequence[SeriesReport], ownership: Mapping[str, Ownership]) -> set[str]:
    """The names of the totals whose behaviour is not shown to be Triton's."""
    in_triton = {
        (place.gpu, one.verdict)
        for one in series
        if (place := holder(one.name)).role
        and not place.client
        and one.verdict in ("leak", "retention", "backlog")
    }

    def is_tritons(one: SeriesReport) -> bool:
        place, owner = holder(one.name), ownership.get(one.name, "shared")
        is_driven = owner == "if_driven" and one.driver not in (None, "time")
        return bool(place.role) or owner == "own" or is_driven or (place.gpu, one.verdict) in in_triton

    return {one.name for one in series if not is_tritons(one)}
