"""A load or an unload that does not end."""

from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import format_duration
from triton_watchdog.core.words import quoted, sentences
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.explain.stalls import stall_seconds


class Check:
    def __init__(self) -> None:
        self._since: dict[tuple[str, str], float] = {}

    def __call__(self, view: ServerView, server: ServerState) -> list[Finding]:
        now = view.account.steady_time
        # A large model loads for many minutes; an unload takes about a second.
        allowed = {"UNLOADING": stall_seconds(server.confirm_after), "LOADING": 2 * server.confirm_after}
        moving = {(entry.name, entry.state or "") for entry in server.index if entry.in_transition}
        self._since = {key: self._since.get(key, now) for key in sorted(moving)}
        return [
            _stuck(model, state, now - since, server.facts)
            for (model, state), since in self._since.items()
            if now - since >= allowed[state]
        ]


def _stuck(model: str, state: str, seconds: float, facts: ServerFacts) -> Finding:
    cause = {
        "UNLOADING": "End the clients that have a request, stream or sequence open on it: an unload waits for them.",
        "LOADING": "Check that its storage answers and that no version folder is empty, then restart Triton.",
    }
    reports = [one for one in facts.advisories([model]) if one.memory == "none" and state == "UNLOADING"]
    return Finding(
        id=f"model_stuck:{state.lower()}:{model}",
        kind="model_stuck",
        severity="warning",
        summary=sentences(
            f"Model {quoted(model)} has been {state} for {format_duration(seconds)}, and keeps its memory.",
            "Meanwhile the whole server is unready." if facts.is_strict else None,
        ),
        remedy=cause[state],
        models=(model,),
        evidence=tuple(f"{one.sentence(facts.release or '')} {one.citation}" for one in reports),
    )
