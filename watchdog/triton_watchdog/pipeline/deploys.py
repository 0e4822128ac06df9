"""Connects deploys, which are a model's, with series, which are a process's."""

from collections.abc import Sequence

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.deploys import Deploys
from triton_watchdog.accounting.holders import holder
from triton_watchdog.core.findings import Deploy
from triton_watchdog.core.observation import SERVER_ROLE
from triton_watchdog.core.verdicts import SeriesReport, Standing


def standings_by_series(deploys: Deploys, account: Account) -> dict[str, Standing]:
    """One model's warm-up excuses no growth of a process that it shares with others."""
    by_holder = {
        (account.holder(model), on_gpu): standing
        for model, on_gpu, standing in deploys.standings()
        if model in account.loads and (standing == "far_past" or account.holder(model) != SERVER_ROLE)
    }
    places = {name: holder(name) for name in account.memory.readings if by_holder}
    return {
        name: standing
        for name, place in places.items()
        if (standing := by_holder.get((place.role or "", bool(place.gpu))))
    }


def deploys_of_leaks(
    series: Sequence[SeriesReport], deploys: Deploys
) -> tuple[dict[str, Deploy], dict[str, Deploy]]:
    """By series: the deploy that a leak began with, and the one that may have ended it."""
    blamed, on_trial = {}, {}
    for one in (one for one in series if one.verdict == "leak" and one.driver != "reloads"):
        place = holder(one.name)
        if place.client or not (model := place.model or one.suspect):
            continue
        if deploy := deploys.on_trial(model, one, on_gpu=bool(place.gpu)):
            on_trial[one.name] = deploy
        elif deploy := deploys.behind(model, one, on_gpu=bool(place.gpu)):
            blamed[one.name] = deploy
    return blamed, on_trial
