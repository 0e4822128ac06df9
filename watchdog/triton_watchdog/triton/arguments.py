"""What the options on tritonserver's command line say."""

import re
from collections.abc import Sequence

# Whole options, though others begin with them.
_NO_ABBREVIATIONS = ("--", "--grpc-use-ssl", "--grpc-max-connection-age", "--rate-limit")


def option_values(arguments: Sequence[str], *names: str) -> list[str]:
    """Every value given as `--name=value` or `--name value`."""
    values: list[str] = []
    for place, argument in enumerate(arguments):
        name, equals, value = argument.partition("=")
        if _means(name, *names):
            values += [value] if equals else arguments[place + 1 : place + 2]
    return values


def option(arguments: Sequence[str], name: str, default: str) -> str:
    return [default, *option_values(arguments, name)][-1]


def is_on(arguments: Sequence[str], name: str) -> bool:
    """For Triton's switches that are on by default."""
    return option(arguments, name, "true").lower() not in ("false", "off", "0")


def repositories(arguments: Sequence[str]) -> list[str]:
    return option_values(arguments, "--model-repository", "--model-store")


def response_cache_bytes(arguments: Sequence[str]) -> int:
    """The size of the local cache, which Triton takes at its start but touches only as it fills."""
    local = re.findall(
        r"^local,size=(\d+)$", "\n".join(option_values(arguments, "--cache-config")), re.MULTILINE
    )
    sizes = [*option_values(arguments, "--response-cache-byte-size"), *local]
    return int(sizes[-1]) if sizes and sizes[-1].isdecimal() else 0


def without_keys(arguments: Sequence[str]) -> tuple[str, ...]:
    """Hides the secret in `<groups>:<header>=<secret>`, which restricts an API."""
    hidden = list(arguments)
    for place, argument in enumerate(arguments):
        name, equals, _ = argument.partition("=")
        at = place if equals else place + 1
        if _means(name, "--http-restricted-api", "--grpc-restricted-protocol") and at < len(hidden):
            hidden[at] = re.sub(r"(:[^=]*=).*", r"\1[hidden]", hidden[at])
    return tuple(hidden)


def _means(written: str, *names: str) -> bool:
    """Triton accepts any beginning of an option's name, and does not start if that is ambiguous."""
    may_be_short = written.startswith("--") and written not in _NO_ABBREVIATIONS
    return written in names or (may_be_short and any(name.startswith(written) for name in names))
