"""Short names for the series of a file."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from triton_watchdog.readers.headings import words
from triton_watchdog.readers.signals import Signal

# These are named even when there is one only.
_HOLDERS = ("holder", "pod", "process", "process_name", "command", "container")
_TELLING_FIRST = (*_HOLDERS, "index", "gpu", "gpu_index", "host", "hostname", "instance", "name", "namespace")
_GPU_NUMBERS = ("index", "gpu", "gpu_index", "gpu_id")


def series_names(file_name: str, signals: Sequence[Signal]) -> list[str]:
    """The file's name, and as few labels as tell its series apart."""
    has_many_names = len({signal.name for signal in signals}) > 1
    quantities = Counter(holder for holder, _ in {(one.labels.get("holder"), one.name) for one in signals})

    def shows_name(signal: Signal) -> bool:
        is_holders_only = "holder" in signal.labels and quantities[signal.labels["holder"]] == 1
        return not is_holders_only and (has_many_names or _is_own_name(signal))

    parts = [[signal.name] if shows_name(signal) else [] for signal in signals]
    keys = dict.fromkeys(key for signal in signals for key in signal.labels)
    holder = next((key for key in _HOLDERS if key in keys), None)
    for key in sorted(keys, key=lambda key: (*_TELLING_FIRST, key).index(key)):
        finer = [[*part, _shown(key, one)] for part, one in zip(parts, signals, strict=True)]
        if key == holder or len(set(map(tuple, finer))) > len(set(map(tuple, parts))):
            parts = finer
    described = (unicodedata.normalize("NFC", " ".join(filter(None, part))) for part in parts)
    return distinct([f"{file_name}: {words}" if words else file_name for words in described])


def distinct(names: Sequence[str]) -> list[str]:
    """Numbers the repeats: findings and charts find their series by name."""
    seen: Counter[str] = Counter()
    taken = set(names)
    result = []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name} ({seen[name]})" in taken:
            seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return result


def _is_own_name(signal: Signal) -> bool:
    """A legend such as a pod's name, rather than a word for what was measured."""
    is_generic = {"value", "usage", "column", "used", "bytes"} & set(words(signal.name))
    return signal.role == "unknown" and not is_generic


def _shown(key: str, signal: Signal) -> str:
    if not (value := signal.labels.get(key, "")).isdigit() or key == "holder" or key.startswith("word"):
        return value
    return f"GPU {value}" if key in _GPU_NUMBERS else f"{key} {value}"


def whole_of(series: str, container: str = "host/container") -> str | None:
    """The container or the GPU that one of the daemon's series is a part of."""
    if series.startswith("gpu/"):
        return "/".join(series.split("/")[:2]) if series.count("/") > 1 else None
    return None if series == container else container
