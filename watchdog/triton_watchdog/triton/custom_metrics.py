"""Tells which models have metrics of their own, which make a rolling reload unsafe.

Both copies of the model share one metric, but Triton counts its users for each copy. The old copy frees it, and the
new one then writes to freed memory in the server. That goes for every kind of metric, and no release has a fix.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from triton_watchdog.core.observation import ModelConfig
from triton_watchdog.core.text import decode
from triton_watchdog.triton.model_config import is_ensemble, lives_in_server

FIX = (
    "Take this server out of service, then restart it, or unload the model and load it once the unload has ended. "
    "A model without custom metrics can be reloaded while it serves."
)

# Not Triton's own, and not the stand-in's, which is never freed.
_SERIES = re.compile(
    rb"\n(?!nv_(?!trt_llm_)|triton_watchdog_stand_in_)([\w:]+?)(?:_bucket|_sum|_count)?[{ ]([^\n]*)"
)
_LABEL_VALUE = re.compile(rb'="((?:[^"\\]|\\.)*)"')
_CREATES_A_METRIC = re.compile(r"\bMetricFamily\s*\(")


def on_page(page: bytes) -> dict[str, set[str]]:
    """Each custom metric, with the values of its labels."""
    metrics: dict[str, set[str]] = defaultdict(set)
    for name, labels in _SERIES.findall(b"\n" + page):
        metrics[name.decode()].update(map(decode, _LABEL_VALUE.findall(labels)))
    return dict(metrics)


def reload_problem(
    model: str,
    configs: Mapping[str, ModelConfig],
    metrics: Mapping[str, set[str]] | None,
    folders: Mapping[str, Path],
) -> str | None:
    """Why the model must be neither recycled nor put to sleep, as a clause. `FIX` says what to do instead.

    `configs` are those of all served models, and `folders` those that can be read. `metrics` comes from `on_page`,
    and is None if the page cannot be read.
    """
    danger = "and a reload of a model with custom metrics can crash Triton"
    for name, labels in (metrics or {}).items():
        if model in labels:
            return f"it exports `{name}`, {danger}"
    if metrics == {} or not _runs_python(configs[model]):
        return None
    if _CREATES_A_METRIC.search(_code(folders.get(model))):
        return f"its code creates metrics, {danger}"
    unclaimed = [name for name, labels in (metrics or {}).items() if not labels & configs.keys()]
    for other in configs.keys() - {model} if unclaimed else ():
        code = _code(folders.get(other))
        unclaimed = [name for name in unclaimed if not (name in code and _CREATES_A_METRIC.search(code))]
    if unclaimed:
        return f"`{unclaimed[0]}` has no label that names a model, so it may be its own, {danger}"
    return None


def _runs_python(config: ModelConfig) -> bool:
    return not (lives_in_server(config) or is_ensemble(config))


def _code(folder: Path | None) -> str:
    """No deeper than a package beside model.py, since a folder may hold a whole environment."""
    texts = []
    for pattern in ("*.py", "*/*.py", "*/*/*.py"):
        for path in folder.glob(pattern) if folder else ():
            with suppress(OSError):
                texts.append(decode(path.read_bytes()))
    return "\n".join(texts)
