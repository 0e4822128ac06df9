"""A dead Python stub. Triton 2.51.0 leaves it dead, and goes on calling the model ready."""

import shlex
from dataclasses import replace

from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.observation import MODEL_ROLE
from triton_watchdog.core.words import counted, quoted, sentences
from triton_watchdog.explain.advice import to_recycle
from triton_watchdog.explain.allocations import at_death
from triton_watchdog.explain.check import ServerState, ServerView


class Check:
    def __init__(self) -> None:
        self._suspected: set[str] = set()
        self._failed_before: dict[str, int] = {}
        self._heaps: dict[str, Diagnosis] = {}  # by role, for as long as it lacks a stub
        self._current: list[Finding] = []

    def __call__(self, view: ServerView, server: ServerState) -> list[Finding]:
        account, stats = view.account, view.account.triton.stats
        if account.host.server is None:
            return self._current if view.observation.host is None else []
        # A stub that dies while it loads belongs to a failed load.
        unsettled = {
            entry.name for entry in server.index if entry.in_transition or entry.failed
        } | view.acting_on
        models = {one.model for one in account.host.processes if one.model} if stats is None else stats.keys()
        short = {model for model in (models | account.loads.keys()) - unsettled if account.dead_stubs(model)}
        # Twice in a row, since a stub that is being replaced is a zombie for a moment.
        dead, self._suspected = self._suspected & short, short
        failed = {model: load.stats.failed for model, load in account.loads.items()}
        self._failed_before = failed | {
            model: count for model, count in self._failed_before.items() if model in short
        }
        heaps = self._heaps | dict(view.killed)
        self._heaps = {role: one for role, one in heaps.items() if role.removeprefix(MODEL_ROLE) in short}
        self._current = [
            self._with_heap(
                _dead_instance(model, failed.get(model, 0) - self._failed_before.get(model, 0), view, server)
            )
            for model in sorted(dead)
        ]
        return self._current

    def _with_heap(self, finding: Finding) -> Finding:
        if not (heap := self._heaps.get(role := MODEL_ROLE + finding.models[0])):
            return finding
        return replace(
            finding, evidence=(*finding.evidence, at_death(role, heap)), allocated_by=heap.allocated_by
        )


def _dead_instance(model: str, failures: int, view: ServerView, server: ServerState) -> Finding:
    live = len(view.account.living_stubs(model))
    expected = live + view.account.dead_stubs(model)
    remedy = to_recycle(model, "To start it again", server.facts, view.others) or "Restart Triton."
    if model in server.asleep:
        url = f"{server.facts.settings.triton_url}/v2/repository/models/{model}/load"
        remedy = f"The model was asleep. To wake it: `curl -X POST {shlex.quote(url)}`."
    return Finding(
        id=f"instance_died:{model}",
        kind="instance_died",
        severity="critical",
        summary=(
            f"A process of Python model {quoted(model)} died. Triton still reports the model ready, but "
            f"{'every request to it fails' if live == 0 else 'the requests that reach that instance fail'}."
        ),
        remedy=remedy,
        models=(model,),
        suspect=model,
        evidence=(
            sentences(
                f"{live} of {counted(expected, 'instance')} alive.",
                f"{counted(failures, 'request')} failed since." if failures > 0 else None,
            ),
        ),
    )
