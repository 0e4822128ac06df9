"""Keeps a finding's id and start the same for as long as its cause lasts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from triton_watchdog.core.findings import Finding

REMEMBER_CYCLES = 30  # a finding that returns within this many is the same one


class Identities:
    def __init__(self, remembered: Iterable[Finding] = ()) -> None:
        self._known = {finding.id: finding for finding in remembered}
        self._absent_for = dict.fromkeys(self._known, 0)

    @property
    def remembered(self) -> tuple[Finding, ...]:
        return tuple(self._known.values())

    def reconcile(
        self, findings: Iterable[Finding], now: float, holds: Callable[[Finding], bool]
    ) -> list[Finding]:
        """A known finding that is missing from `findings` goes on while `holds` says so."""
        current: dict[str, Finding] = {}
        for finding in findings:
            before = self._predecessor(finding, current)
            identity = before.id if before else finding.id
            while identity in current or (before is None and identity in self._known):
                identity += "+"  # one cause has split in two
            since = before.since if before else finding.since
            current[identity] = replace(finding, id=identity, since=now if since is None else since)
        for identity, finding in self._known.items():
            if identity not in current and not self._absent_for[identity] and holds(finding):
                current[identity] = finding
        self._known |= current
        ages = {
            identity: 0 if identity in current else self._absent_for[identity] + 1 for identity in self._known
        }
        self._absent_for = {identity: age for identity, age in ages.items() if age <= REMEMBER_CYCLES}
        self._known = {identity: self._known[identity] for identity in self._absent_for}
        return list(current.values())

    def _predecessor(self, finding: Finding, taken: Mapping[str, Finding]) -> Finding | None:
        if finding.rules.about not in ("growth", "level"):
            return None if finding.id in taken else self._known.get(finding.id)
        related = [
            known
            for known in self._known.values()
            if known.kind == finding.kind
            and known.id not in taken
            and set(known.series) & set(finding.series)
            # Sharing only a total is not enough for one that has another model's name on it.
            and (finding.series[0] in known.series or len({known.suspect, finding.suspect} - {None}) < 2)
        ]
        return max(related, key=lambda known: finding.series[0] in known.series, default=None)
