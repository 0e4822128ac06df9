"""Names the model behind growth in a shared process, where request counts alone cannot."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from triton_watchdog.accounting.charges import LOADS, Charge, by_models
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.core.verdicts import SeriesReport
from triton_watchdog.triton.model_config import backend_library, is_ensemble

DOMINANT, MINOR = 0.75, 0.1  # shares of the growth: to be the suspect, and to be worth a mention


def with_suspect(series: SeriesReport, stack: Sequence[Charge]) -> SeriesReport:
    """`stack` is empty for a series that only one model can fill."""
    grown = [charge for charge in stack[1:] if charge.evidence not in LOADS]
    if series.verdict == "retention":
        shares = by_models(grown)
    elif series.verdict in ("leak", "growing") and not series.suspect and series.driver in ("requests", None):
        # That a model was serving proves little about steady growth, and the detector has weighed it already.
        recent = grown[len(grown) // 2 :]  # an old pool of one model is not the new leak of another
        shares = by_models(one if one.evidence == "faults" else replace(one, models=()) for one in recent)
    else:
        return series
    total = sum(shares.values())
    named = sorted(
        (models for models in shares if models and shares[models] > MINOR * total),
        key=lambda models: -shares[models],
    )
    if not named or sum(shares[models] for models in named) < total / 2:
        return series
    if len(named[0]) == 1 and shares[named[0]] >= DOMINANT * (total - shares.get((), 0)):
        return replace(series, suspect=named[0][0], candidates=named[0])
    return replace(
        series, suspect=None, candidates=tuple(dict.fromkeys(model for models in named for model in models))
    )


def narrowed_by_stack(
    series: SeriesReport, diagnosis: Diagnosis | None, config_of: Callable[[str], ModelConfig]
) -> SeriesReport:
    """Keeps the candidates whose backend allocated the growth. Threads do not tell quick models apart."""
    is_open = series.verdict in ("leak", "growing") and not series.suspect
    if not (is_open and diagnosis and diagnosis.allocated_share >= DOMINANT):
        return series
    configs = {model: config_of(model) for model in series.candidates}
    if not all(configs.values()):  # an unloaded model could be of any backend
        return series
    kept = tuple(
        model
        for model, config in configs.items()
        if not is_ensemble(config) and backend_library(config) in diagnosis.libraries
    )
    return replace(series, suspect=kept[0] if len(kept) == 1 else None, candidates=kept or series.candidates)
