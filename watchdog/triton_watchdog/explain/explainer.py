"""Runs the checks, and makes one finding of each cause."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from triton_watchdog.core.faults import Faults
from triton_watchdog.core.findings import SEVERITY_RANK, Finding, by_urgency
from triton_watchdog.explain.check import Check, ServerState, ServerView
from triton_watchdog.explain.checks import all_checks
from triton_watchdog.explain.identity import Identities
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.explain.last_known import with_last_known
from triton_watchdog.explain.server_life import ServerLife


@dataclass(frozen=True, slots=True)
class ExplainerState:
    findings: tuple[Finding, ...] = ()
    server: ServerLife = field(default_factory=ServerLife)


class Explainer:
    def __init__(self, interval: float, confirm_after: float, state: ExplainerState) -> None:
        self._server = ServerState(interval, confirm_after, state.server)
        self._identities = Identities(state.findings)
        self._checks = all_checks()
        self._restored = {one.id for one in state.findings}
        self._started: float | None = None
        self._last: dict[str, list[Finding]] = {}  # by check
        self._faults = Faults()

    @property
    def state(self) -> ExplainerState:
        return ExplainerState(self._identities.remembered, self._server.life)

    @property
    def facts(self) -> ServerFacts:
        return self._server.facts

    @property
    def down_since(self) -> float | None:
        life = self._server.life
        return life.death.time if life.death and life.is_down else None

    def findings(self, view: ServerView) -> tuple[Finding, ...]:
        server, now = self._server, view.account.steady_time
        started = self._started = self._started or now
        found = [*view.others, *self._run("reading the server's state", self._update, view)]
        for check in self._checks:
            found += self._run(f"the {check.__module__.rpartition('.')[2]} check", check, view)
        found += self._faults.values()
        found = [replace(one, severity="info") if _is_an_effect(one, found) else one for one in found]
        self._restored -= {finding.id for finding in found}
        has_no_result = any(self._last.get(part) is None for part in self._faults)
        dead = {model for one in found if one.kind == "instance_died" for model in one.models}

        def still_holds(finding: Finding) -> bool:
            if finding.rules.about == "growth" and (server.life.is_down or finding.suspect in dead):
                return True  # growth whose process died is not resolved
            if finding.kind == "running_out" and server.load_explains_growth(view):
                return True  # it cannot be told during a load
            if finding.kind == "load_failed" and finding.suspect in server.loading:
                return True  # another attempt is no recovery yet
            seconds = 3 * server.interval if finding.kind == "instance_died" else server.confirm_after
            is_slow = finding.rules.is_slow_to_see and now - started < seconds
            # A check that has failed since the start cannot say which of the stored findings were its own.
            return finding.id in self._restored and (is_slow or has_no_result)

        current = with_last_known(
            self._identities.reconcile(found, view.account.time, still_holds), view, server, dead
        )
        return by_urgency((one.with_outlook_said() for one in current), is_down=server.life.is_down)

    def _update(self, view: ServerView, server: ServerState) -> list[Finding]:
        server.update(view)
        return server.progress.stalls

    def _run(self, part: str, check: Check, view: ServerView) -> list[Finding]:
        """A check that fails keeps its last findings, so that a fault never reads as a recovery."""
        with self._faults.caught(part, "Its findings are not being updated. The rest still works."):
            self._last[part] = check(view, self._server)
        return self._last.get(part, [])


def _is_an_effect(finding: Finding, found: Sequence[Finding]) -> bool:
    causes = (one for one in found if one.kind in finding.rules.caused_by) if finding.rules.caused_by else ()
    rank = SEVERITY_RANK[finding.severity]
    return any(SEVERITY_RANK[one.severity] >= rank and one.is_related_to(finding) for one in causes)
