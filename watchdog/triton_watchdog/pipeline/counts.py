"""Lets counts of files, threads, mappings and regions use the history and the detector, as bytes do."""

from collections.abc import Collection, Mapping

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.holders import holder
from triton_watchdog.core.observation import MAPPINGS, OPEN_FILES, SERVER_ROLE, SHM_REGIONS, THREADS
from triton_watchdog.core.report import ResourceUse
from triton_watchdog.core.samples import COUNT_SERIES, Reading
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.detect.thresholds import LEAST_BYTES
from triton_watchdog.explain.check import RisenCount

# Healthy servers drift by less. This many weigh as much as the least growth in bytes.
LEAST_GROWTH = {OPEN_FILES: 50, THREADS: 50, MAPPINGS: 500, SHM_REGIONS: 10}
WATCHED_FROM = 0.2  # of that growth: most counts never rise, and then cost nothing

Floors = dict[str, tuple[int, float]]  # by series: the start of its process, and the least that it has had


class Counts:
    def __init__(self, floors: Floors) -> None:
        self.floors = floors
        self._uses: dict[str, ResourceUse] = {}

    def readings(self, account: Account, watched: Collection[str]) -> dict[str, Reading]:
        resources, regions = account.observation.resources, account.triton.shm_regions
        if resources is None and regions is None:
            return {}
        uses = [*(resources.uses if resources else ())]
        uses += [] if regions is None else [ResourceUse(SERVER_ROLE, SHM_REGIONS, regions)]
        known, self._uses = self._uses, {f"{COUNT_SERIES}{use.resource}/{use.role}": use for use in uses}
        starts = {
            role: min((one.start_ticks for one in members if not one.zombie), default=0)
            for role, members in account.by_role.items()
        }
        readings, floors = {}, {}
        for name, use in self._uses.items():
            start, least = starts.get(use.role, 0), LEAST_GROWTH[use.resource]
            earlier_start, floor = self.floors.get(name, (None, 0))
            # Each model that loads takes threads and files of the server's own.
            is_new = earlier_start != start or (account.triton.stats is None and not account.counted)
            floors[name] = start, use.used if is_new else min(floor, use.used)
            if name in watched or use.used - floors[name][1] >= WATCHED_FROM * least:
                weight, model = LEAST_BYTES / least, holder(f"host/{use.role}").model
                readings[name] = Reading(use.used * weight, use.limit and use.limit * weight, start, model)
        if resources is None or account.triton.stats is None:  # a source that missed a sample ends nothing
            self._uses, floors = known | self._uses, self.floors | floors
        self.floors = floors
        return readings

    def risen(self, reports: Mapping[str, SeriesReport]) -> list[RisenCount]:
        found = []
        for name in reports.keys() & self._uses.keys():
            use, floor, series = self._uses[name], self.floors[name][1], reports[name]
            if use.used - floor >= (least := LEAST_GROWTH[use.resource]):
                per_hour = series.bytes_per_hour and series.bytes_per_hour * least / LEAST_BYTES
                found.append(
                    RisenCount(use, floor, per_hour if series.verdict == "leak" else None, series.candidates)
                )
        return found
