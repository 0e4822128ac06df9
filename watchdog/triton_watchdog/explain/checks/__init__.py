"""The checks of a live server, one in each file."""

from triton_watchdog.explain.check import Check
from triton_watchdog.explain.checks import (
    at_the_limit,
    blind_sources,
    dead_instances,
    failed_loads,
    fit,
    gpu_imbalance,
    lost_gpus,
    memory,
    model_configs,
    resource_leaks,
    server_deaths,
    shm_filling,
    shm_regions,
    stuck_models,
)


def all_checks() -> list[Check]:
    return [
        gpu_imbalance.Check(),
        failed_loads.check,
        server_deaths.check,
        lost_gpus.check,
        dead_instances.Check(),
        memory.Check(),
        at_the_limit.Jump(),
        at_the_limit.thrashing,
        fit.too_small,
        fit.grew,
        resource_leaks.Check(),
        stuck_models.Check(),
        shm_regions.check,
        shm_filling.check,
        model_configs.Check(),
        blind_sources.Check(),
    ]
