"""What would keep actions from working on this server."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import structlog

from triton_watchdog.accounting.server import Server
from triton_watchdog.actions.safety.unchanged import UNREADABLE_FIX
from triton_watchdog.config.daemon import DoctorSettings, Settings
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import Observation, ServerProcess
from triton_watchdog.triton import grpc_port

LEAST_CYCLES = 3  # a source that misses a cycle is no obstacle
FORBIDDING = {"control_mode", "launch"}  # no call may be tried
_LAUNCHES = {
    "mpi": "Triton runs under MPI, where a load or an unload reaches only rank 0",
    "pytriton": "under PyTriton the models' code runs in the parent process, so a reload frees nothing",
}

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Obstacle:
    code: str
    problem: str
    fix: str
    blocks: bool = True  # otherwise it is only a caution


class Obstacles:
    """Reports those that last."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cycles_seen: Counter[str] = Counter()
        self._logged: set[str] = set()
        self.findings: list[Finding] = []
        self.forbid = self.block_all = False

    def update(self, account: Server, *, control_refused: bool) -> None:
        found = list(find(self._settings, account, control_refused=control_refused))
        self._cycles_seen = Counter({one.code: self._cycles_seen[one.code] + 1 for one in found})
        lasting = [one for one in found if self._cycles_seen[one.code] >= LEAST_CYCLES]
        self.forbid = any(one.code in FORBIDDING for one in found)
        self.block_all = any(one.code in {*FORBIDDING, "restricted", "no_http"} for one in lasting)
        self.findings = [
            Finding(f"actions_unavailable:{one.code}", "actions_unavailable", "warning", one.problem, one.fix)
            for one in lasting
            if one.blocks
        ]
        for obstacle in lasting:
            if obstacle.code not in self._logged:
                self._logged.add(obstacle.code)
                log.warning(obstacle.problem, fix=obstacle.fix)


def obstacles(settings: Settings | DoctorSettings, observation: Observation) -> list[tuple[str, str]]:
    """Problems and their fixes: for the actions that are switched on or, if none is, for all of them."""
    return [(obstacle.problem, obstacle.fix) for obstacle in find(settings, Server(observation))]


def find(
    settings: Settings | DoctorSettings, account: Server, *, control_refused: bool = False
) -> Iterator[Obstacle]:
    """Where the command line is not visible, only a refused call shows the control mode."""
    server, served = account.host.server, account.triton.stats
    recycles = settings.reloads or not settings.acts
    unloads = settings.unload_idle_after is not None or not settings.acts
    waits_for_idle = unloads or settings.recycle_idle_after or settings.sleep_idle_after
    if server and server.launch in _LAUNCHES:
        yield Obstacle(
            "launch", f"No action can work: {_LAUNCHES[server.launch]}.", "Restart the server instead."
        )
        return
    if any(gap.name == "http" for gap in account.triton.gaps):
        yield Obstacle(
            "no_http", "No action can work: Triton's HTTP API is off.", "Start Triton with --allow-http=true."
        )
        return
    if control_refused or (server and server.control_mode != "explicit"):
        yield Obstacle(
            "control_mode",
            "No action can work: Triton does not allow loads and unloads. Watching goes on.",
            "Start Triton with --model-control-mode=explicit, and --load-model=* to load all as before.",
        )
        return
    if server and recycles and not settings.allow_unverified_files:
        yield from _unreadable_repositories(server)
    if served is None:
        return
    if (unloads or settings.allow_downtime) and (server is None or server.strict_readiness):
        yield Obstacle(
            "strict_readiness",
            "With strict readiness, Triton's default, the whole server is unready while a model unloads.",
            "Start Triton with --strict-readiness=false before you let the watchdog unload models.",
            blocks=False,
        )
    if server and recycles and grpc_port.find(settings, server) is None:
        yield Obstacle("no_grpc", grpc_port.STALL, grpc_port.STALL_FIX, blocks=False)
    if server is None and recycles:
        yield Obstacle(
            "no_process",
            "No recycle can work: Triton's processes are not visible, so its room and its files are unknown.",
            "Share Triton's PID namespace (Kubernetes: shareProcessNamespace: true; Docker: --pid).",
        )
    if any(gap.name in ("model-repository", "model-config") for gap in account.triton.gaps):
        yield Obstacle(
            "restricted",
            "No action can work: Triton refuses the model-repository or the model-config API.",
            "Pass their keys with --triton-header.",
        )
    if unread := [model for model in served if settings.allows(model) and not account.config(model)]:
        yield Obstacle(
            "odd_name",
            f"No action can work on `{unread[0]}` alone, because Triton does not give its config.",
            "Check that a proxy passes its name on unchanged, and that no other model has the same name.",
            blocks=False,
        )
    if waits_for_idle and served and all(account.queued(model) is None for model in served):
        yield Obstacle(
            "no_queue",
            "No model counts as idle, because Triton's queue cannot be read.",
            "That takes Triton 23.09 or later, and its metrics page: see --triton-metrics-url.",
        )
    if settings.acts and served and not any(map(settings.allows, served)):
        yield Obstacle(
            "nothing_allowed",
            f"--allow-model {','.join(settings.allow_model)} matches none of the models being served.",
            "Check its spelling, and quote a pattern so that the shell leaves it alone.",
            blocks=False,
        )


def _unreadable_repositories(server: ServerProcess) -> Iterator[Obstacle]:
    unreadable = [path for path in server.repositories if not os.access(path, os.R_OK | os.X_OK)]
    if unreadable or not server.repositories:
        where = ", ".join(unreadable) or "the repository"
        yield Obstacle("unreadable", f"Recycles are refused: {where} cannot be read.", UNREADABLE_FIX)
