"""What was deployed when, and how each model's memory grew under it."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.server import RECYCLE_MARKER
from triton_watchdog.core.findings import Change, Deploy
from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.core.units import MIB
from triton_watchdog.core.verdicts import SeriesReport, Standing
from triton_watchdog.triton.model_config import parameters

KEPT = 4  # releases of each model
LEAST_GROWTH = 4 * MIB  # that a leak must have had the chance to add, for a release to say anything of it
SHOWS_IT, FLAT = 0.6, 0.3  # shares of that
SLOWER_WARM_UP, FAR_PAST = (
    3,
    4,
)  # times its predecessor's: what a harmless release may take, and a growth beyond it

Point = tuple[
    int, int, int, int
]  # since its load: requests, seconds, and the bytes retained on the host and on GPUs
_REQUESTS, _SECONDS, _HOST, _GPU = range(4)


@dataclass(slots=True)
class Release:
    """One state of a model's files, config and server, through any number of reloads. Stored."""

    deploy: Deploy | None  # None for what ran when the watchdog first looked
    version: str
    triton: str | None
    config: int
    files: str | None = None
    load: tuple[int | None, int] = (None, 0)  # the server's start, and the number of the load now running
    loaded_at: float = 0
    host_bytes: float | None = None  # after loading
    gpu_bytes: float | None = None
    curve: list[Point] = field(
        default_factory=list
    )  # each twice as far as the one before, and then the latest

    def grown(self, along: int, start: float, end: float, *, on_gpu: bool) -> float:
        points = np.array(self.curve)
        before, after = np.interp([start, end], points[:, along], points[:, _GPU if on_gpu else _HOST])
        return float(after - before)

    def share_shown(self, leak: SeriesReport, *, on_gpu: bool) -> float | None:
        """Of what this leak would have added, once past the first quarter. None if that is too little to tell."""
        along, each = (
            (_REQUESTS, leak.bytes_per_request)
            if leak.bytes_per_request
            else (_SECONDS, (leak.bytes_per_hour or 0) / 3600)
        )
        start, end = (self.curve[0][along], self.curve[-1][along]) if self.curve else (0, 0)
        start = max(start, end // 4)
        expected = each * (end - start)
        return self.grown(along, start, end, on_gpu=on_gpu) / expected if expected >= LEAST_GROWTH else None

    def against(self, old: "Release", *, on_gpu: bool) -> Standing | None:
        """Its growth over the later half of its requests, against what `old` added at that stage."""
        served, old_served = (one.curve[-1][_REQUESTS] if one.curve else 0 for one in (self, old))
        if not 0 < served <= old_served:
            return None
        # A release that was first seen in service has only a later stretch to offer.
        start = max(served / 2 / SLOWER_WARM_UP, old.curve[0][_REQUESTS])
        allowed = FAR_PAST * max(old.grown(_REQUESTS, start, start + served / 2, on_gpu=on_gpu), 0)
        grown = self.grown(_REQUESTS, served / 2, served, on_gpu=on_gpu)
        if grown >= LEAST_GROWTH + allowed:
            return "far_past"
        at_last = old.grown(_REQUESTS, old_served / 2, old_served, on_gpu=on_gpu)
        return (
            "like_its_warm_up"
            if 0 < grown < allowed and at_last / old_served < FLAT * grown / served
            else None
        )


class Deploys:
    def __init__(self, releases: dict[str, list[Release]]) -> None:
        self.releases = releases  # by model, the newest last

    @property
    def all(self) -> tuple[Deploy, ...]:
        found = (one.deploy for kept in self.releases.values() for one in kept if one.deploy)
        return tuple(sorted(found, key=lambda deploy: deploy.time))

    def update(self, account: Account) -> None:
        if account.triton.stats is None:
            return
        self.releases = {model: kept for model, kept in self.releases.items() if model in account.models}
        for model in account.loads:
            if (
                account.config(model)
                and account.holds_memory(model)
                and account.models[model].loading_since is None
            ):
                self._measure(self._current(model, account), model, account)

    def behind(self, model: str, leak: SeriesReport, *, on_gpu: bool) -> Deploy | None:
        """The first of the releases that show this leak, if the one before them had its chance and was flat."""
        first = None
        for release in reversed(self.releases.get(model, [])):
            share = release.share_shown(leak, on_gpu=on_gpu)
            if share is None or share < SHOWS_IT:
                return first if share is not None and share < FLAT else None
            first = release.deploy
        return None

    def on_trial(self, model: str, leak: SeriesReport, *, on_gpu: bool) -> Deploy | None:
        """A deploy since the leak was confirmed, which has not shown it."""
        release = self.releases[model][-1] if model in self.releases else None
        if not (release and release.deploy and release.deploy.time > (leak.since or 0)):
            return None
        return None if (release.share_shown(leak, on_gpu=on_gpu) or 0) >= SHOWS_IT else release.deploy

    def standings(self) -> Iterator[tuple[str, bool, Standing]]:
        """Each model that its last release says something of, whether that is on a GPU, and what it says."""
        for model, kept in self.releases.items():
            for on_gpu in (False, True) if len(kept) > 1 else ():
                if standing := kept[-1].against(kept[-2], on_gpu=on_gpu):
                    yield model, on_gpu, standing

    def _current(self, model: str, account: Account) -> Release:
        load, kept = account.loads[model], self.releases.setdefault(model, [])
        identity = load.server and load.server[1], load.number
        last, files = kept[-1] if kept else None, account.observation.model_digests.get(model)
        if last and last.load == identity:
            last.files = last.files or files
            return last
        version = ", ".join(sorted(load.stats.versions, key=lambda one: (len(one), one)))
        new = Release(None, version, account.triton.version, _digest(account.config(model)), files)
        # Our own loads deploy nothing, though they may pin the config.
        signs, change = account.models[model].signs, None
        if last and load.by in (None, "operator"):
            # Without stubs the files are read only for a new version or server, so their digest may be old.
            is_unread = not (files and load.stubs)
            change = _change(last, new, is_unread and bool(signs) and "served" not in signs)
        if last and change:
            versions = (new.triton, last.triton) if change == "triton" else (new.version, last.version)
            new.deploy = Deploy(model, *versions, load.not_after or account.time, change)
        if change or not last:
            kept[:] = [*kept, last := new][-KEPT:]
        last.load, last.loaded_at = identity, account.time
        return last

    def _measure(self, release: Release, model: str, account: Account) -> None:
        costs = account.costs.host.get(model), account.costs.gpu.get(model)
        if not any(costs):
            return
        host, gpu = (round(cost.retained_bytes or 0) if cost else 0 for cost in costs)
        point, curve = (
            (account.loads[model].stats.requests, round(account.time - release.loaded_at), host, gpu),
            release.curve,
        )
        if curve and (point[_REQUESTS] < curve[-1][_REQUESTS] or point[_SECONDS] < curve[-1][_SECONDS]):
            return  # a reload has begun the curve again
        release.host_bytes, release.gpu_bytes = (cost.after_load_bytes if cost else None for cost in costs)
        if len(curve) > 1 and all(
            curve[-1][along] <= 2 * curve[-2][along] for along in (_REQUESTS, _SECONDS)
        ):
            curve.pop()
        curve.append(point)


def _change(old: Release, new: Release, was_replaced: bool) -> Change | None:
    if old.version and new.version and old.version != new.version:
        return "version"
    if old.triton and new.triton and old.triton != new.triton:
        return "triton"
    if old.config != new.config:
        return "config"
    # Triton replaces a served model with the same config only if its files have changed.
    return "files" if (old.files and new.files and old.files != new.files) or (was_replaced) else None


def _digest(config: ModelConfig) -> int:
    own = {key: value for key, value in parameters(config).items() if key != RECYCLE_MARKER}
    rest = {key: value for key, value in config.items() if key not in ("parameters", "version_policy")}
    return zlib.crc32(json.dumps([own, rest], sort_keys=True, default=str).encode())
