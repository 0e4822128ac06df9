"""Whether `triton-watchdog recycle` can work for a model on this server, and the command that does."""

import os
from collections.abc import Sequence

from triton_watchdog.config.actions import ActionSettings
from triton_watchdog.config.fields import flag_name
from triton_watchdog.config.recycle import recycle_command
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.words import listed, quoted
from triton_watchdog.explain.knowledge import ServerFacts

# The flags without which a recycle can be refused, and what each one accepts.
_PRICES = {
    "allow_sequence_models": "ends its open sequences",
    "allow_unverified_files": "deploys any change to its files",
}


def downtime(models: Sequence[str], *, is_strict: bool) -> str:
    """What an unload takes down: a model, and the ensembles over it."""
    unready = " and can fail Triton's readiness check" if is_strict else ""
    return f"fails every request to {listed(models)}{unready} until the load ends"


def obstacle(model: str, facts: ServerFacts, others: Sequence[Finding]) -> str | None:
    """A sentence on why a recycle is no remedy here."""
    if any(one.kind == "action_ineffective" and model in one.models for one in others):
        return f"A recycle of {quoted(model)} freed nothing."
    if facts.process and facts.process.control_mode != "explicit":
        return f"Reloading {quoted(model)} alone would take --model-control-mode=explicit."
    if facts.process is None and facts.version:
        return f"Reloading {quoted(model)} alone would take a watchdog that sees Triton's processes."
    return None


def step(
    model: str,
    purpose: str,
    facts: ServerFacts,
    others: Sequence[Finding],
    *,
    takes_down: Sequence[str] = (),
    is_leak: bool = False,
) -> str:
    """What to do, beginning with `purpose`. It `takes_down` these models if a second copy may not fit."""
    for one in others:
        if one.kind == "action_refused" and one.severity != "info" and model in one.models:
            return f"The watchdog would not act on {quoted(model)}. {one.remedy}"
    settings, repositories = facts.settings, facts.process.repositories if facts.process else ()
    needs = {
        "allow_sequence_models": "sequence_batching" in facts.configs.get(model, {}),
        "allow_unverified_files": bool(repositories)
        and not any(os.access(one, os.R_OK) for one in repositories),
        "allow_downtime": bool(takes_down),
    }
    needed = [key for key, is_needed in needs.items() if is_needed]
    prices = _PRICES | {
        "allow_downtime": f"{downtime(takes_down, is_strict=facts.is_strict)}, if two copies do not fit"
    }
    price = f", which {' and '.join(prices[key] for key in needed)}" if needed else ""
    command = recycle_command(settings, model, *map(flag_name, needed))
    sentence = f"{purpose}: `{command}`{price}."
    is_on = (
        isinstance(settings, ActionSettings)
        and settings.recycle_on_leak
        and settings.allows(model)
        and not settings.dry_run
    )
    if is_leak and is_on and all(getattr(settings, key) for key in needed):
        return f"The watchdog will recycle {quoted(model)} before the limit. {sentence}"
    return sentence
