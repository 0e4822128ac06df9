"""Whether the repository on disk would fit, with its new models and instance counts."""

from collections import Counter
from pathlib import Path

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.estimates import BARE_SERVER
from triton_watchdog.accounting.holders import gpu_series
from triton_watchdog.accounting.limits import HOST, Limit
from triton_watchdog.commands.doctor.checks import Check
from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.core.units import MIB, format_size
from triton_watchdog.core.words import listed
from triton_watchdog.triton.model_config import instance_groups, is_ensemble, lives_in_server, on_gpu, section
from triton_watchdog.triton.model_files import scan, selected_versions
from triton_watchdog.triton.repository import Repository

BARE_STUB = 24 * MIB  # Python with NumPy, and no model


def fit_checks(folder: Path, repository: Repository, account: Account) -> list[Check]:
    """What is in use now, less the served models, plus every model on disk at its peak."""
    limits = {name: one for name, one in account.memory.tritons_limits.items() if one.limit}
    if not account.host.server:
        limits = (
            {HOST: Limit("memory limit", BARE_SERVER, account.memory_limit)} if account.memory_limit else {}
        )
    gpus = [gpu_series(gpu.uuid) for gpu in account.gpus.shares]
    needed: Counter[str] = Counter({name: round(one.used) for name, one in limits.items()})
    guessed = []
    for model in account.loads.keys() | repository.configs.keys():
        served = (
            _places(account.config(model), gpus, len(account.versions(model)))
            if model in account.loads
            else Counter()
        )
        planned, files = _planned(folder / model, repository.configs.get(model), account.config(model), gpus)
        for resource in served.keys() | planned.keys():
            cost = (account.costs.host if resource == HOST else account.costs.gpu).get(model)
            copies = served[HOST] if resource == HOST else served.total() - served[HOST]
            if cost and copies:
                held = (cost.after_load_bytes or 0) + (cost.retained_bytes or 0)
                needed[resource] += round(
                    ((cost.peak_bytes or held) * planned[resource] - held * served[resource]) / copies
                )
            elif (added := planned[resource] - served[resource]) > 0:
                config = repository.configs[model]
                has_weights = resource != HOST or planned.total() == planned[HOST]
                needed[resource] += added * (
                    files * has_weights + BARE_STUB * (resource == HOST and not lives_in_server(config))
                )
                guessed.append(model)
    basis = (
        f" That is a lower bound: {listed(sorted(set(guessed)))} can be sized only from files."
        if guessed
        else ""
    )
    return [
        Check(
            "fit",
            "ok" if needed[name] <= limit.limit else "problem",
            f"The repository needs about {format_size(needed[name])} "
            f"of the {format_size(limit.limit)} {limit.label}.{basis}",
            "" if needed[name] <= limit.limit else "Raise that limit, or load fewer instances or models.",
        )
        for name, limit in limits.items()
    ]


def _planned(
    folder: Path, config: ModelConfig | None, served: ModelConfig, gpus: list[str]
) -> tuple[Counter[str], int]:
    """The instances in each resource, and the bytes of one version's files."""
    if config is None:  # Triton can complete a missing config, and would do so as before
        config = served if folder.is_dir() else None
    if not config or is_ensemble(config) or not folder.is_dir():
        return Counter(), 0
    versions = selected_versions(folder, section(config, "version_policy"))
    files = max((scan(folder / str(one), read_contents=False).size for one in versions), default=0)
    groups = instance_groups(config) or instance_groups(served)
    return _places({"instance_group": groups}, gpus, len(versions)), files


def _places(config: ModelConfig, gpus: list[str], versions: int) -> Counter[str]:
    """Every instance counts on the host, and one on a GPU there too."""
    places: Counter[str] = Counter()
    for group in instance_groups(config) or ([] if is_ensemble(config) else [{}]):
        count = int(group.get("count") or 1) * versions
        is_on_gpu = on_gpu(group) or group.get("kind", "KIND_AUTO") == "KIND_AUTO"
        chosen = [
            gpus[int(index)]
            for index in group.get("gpus") or range(len(gpus))
            if is_on_gpu and int(index) < len(gpus)
        ]
        places.update(dict.fromkeys(chosen, count) | {HOST: count * (len(chosen) or 1)})
    return places
