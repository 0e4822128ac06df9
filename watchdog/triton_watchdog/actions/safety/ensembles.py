"""Finds the ensembles among served models whose config Triton does not give."""

from dataclasses import replace

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.server import steps
from triton_watchdog.actions.job import Refusal
from triton_watchdog.actions.safety.unchanged import folder
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.triton.repository import read_repositories


def with_configs_from_disk(account: Account) -> Account:
    found = {
        model: config for model in _unknown(account) if (config := _on_disk(account, model)) and steps(config)
    }
    triton = replace(account.triton, configs={**account.triton.configs, **found})
    return replace(account, observation=replace(account.observation, triton=triton)) if found else account


def check_none_hidden(settings: Settings, account: Account) -> None:
    """For an unload, which takes down every ensemble over the model."""
    for model in _unknown(account):
        if not settings.allows(model) and _on_disk(account, model) is None:
            problem = (
                f"the config of `{model}` cannot be read, and it may be an ensemble that uses this model"
            )
            fix = f"Let the watchdog read the model repository, or add `{model}` to --allow-model."
            raise Refusal("unknown_ensemble", problem, fix)


def _unknown(account: Account) -> list[str]:
    return [
        model
        for model in account.triton.stats or ()
        if not account.config(model) and not account.stubs(model)
    ]


def _on_disk(account: Account, model: str) -> ModelConfig | None:
    try:
        found = read_repositories([str(folder(account.host.server, model))])
    except OSError:
        return None
    return None if model in found.errors else found.configs.get(model, {})
