"""A metrics page, such as Triton's /metrics, saved again and again."""

import fnmatch
import functools
import re
from collections.abc import Iterable, Iterator

from triton_watchdog.config.analyze import Hints
from triton_watchdog.readers.formats.format import Value, in_loop, tool
from triton_watchdog.readers.headings import meaning, split_labels
from triton_watchdog.readers.loop import Line
from triton_watchdog.readers.numbers import size_of

_SAMPLE = re.compile(r"([A-Za-z_:][\w:]*)(\{.*\})? +([-+]?[\d.]+(?:[eE][-+]?\d+)?)(?: +(\d{13}))?")
_USUAL_MEMORY = re.compile(
    r"nv_[cg]pu_memory_(used|total)_bytes|DCGM_FI_DEV_FB_(USED|FREE|TOTAL)|process_resident_memory_bytes"
    r"|container_memory_working_set_bytes|container_spec_memory_limit_bytes|triton_watchdog_(memory|limit)_bytes"
)
_PAGE = rf"# (?:HELP|TYPE) [\w:]+ |(?:^| )(?:{_USUAL_MEMORY.pattern})(?:\{{.*\}})? [\d.e+]+(?: \d{{13}})? *$"
_RECORD_WITH = in_loop("curl -s localhost:8002/metrics") + " (or name another metric with --column)"
_HOLDERS = {"nv_cpu_memory_used_bytes": "host memory", "process_resident_memory_bytes": "process"}


@tool("saved metrics pages", _PAGE, _RECORD_WITH)
def metrics_pages(lines: Iterable[Line], hints: Hints, notes: list[str]) -> Iterator[Value]:
    for line in lines:
        if (match := _SAMPLE.fullmatch(line.text)) and _is_wanted(match[1], hints.column):
            labels = _labels(match[2] or "")
            holder = _HOLDERS.get(match[1], "")
            if match[1] == "nv_gpu_memory_used_bytes":
                holder = dict(labels).get("gpu_uuid", "GPU")
            amount = size_of(match[3], 1)
            yield Value(line, holder, amount, clock=match[4], name=match[1], in_bytes=False, labels=labels)


@functools.lru_cache(maxsize=4096)
def _is_wanted(metric: str, columns: tuple[str, ...]) -> bool:
    is_asked_for = any(fnmatch.fnmatch(metric.lower(), f"*{column.lower()}*") for column in columns)
    is_traffic = meaning(metric).role in ("requests", "pending")
    return is_asked_for or is_traffic or bool(_USUAL_MEMORY.fullmatch(metric))


@functools.lru_cache(maxsize=4096)
def _labels(braces: str) -> tuple[tuple[str, str], ...]:
    return tuple(split_labels(braces)[1].items())
