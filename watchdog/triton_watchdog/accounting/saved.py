"""The part of an account that outlives the watchdog."""

from dataclasses import replace

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.loads import Load, Model
from triton_watchdog.core.observation import ModelStats

LOADS_KEY = "actions/loads"  # as stored in format 1

# For each model: when it was last seen, its requests, its loads, and Triton's own counters at that time.
Totals = dict[str, tuple[float, int, int, tuple[int, int, float] | None]]


def totals_of(account: Account) -> Totals:
    """They must go on across a restart of the watchdog, or it would look like a burst of requests."""
    counters = {
        name: (load.stats.succeeded, load.stats.failed, load.stats.request_seconds)
        for name, load in account.loads.items()
    }
    return {
        name: (one.seen, one.requests, one.loads, counters.get(name)) for name, one in account.models.items()
    }


def restored_models(totals: Totals, loads: dict[str, Load]) -> dict[str, Model]:
    models = {}
    for name, (seen, requests, count, counters) in totals.items():
        load = loads.get(name)
        if counters:  # those that `requests` was counted up to
            stats = ModelStats(*counters, versions=load.stats.versions if load else ())
            load = replace(load, stats=stats) if load else Load(None, stats, number=count)
        models[name] = Model(seen, requests, count, load, is_served=counters is not None)
    return models
