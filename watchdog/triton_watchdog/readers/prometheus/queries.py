"""What is asked of Prometheus. Label values come from the cluster, and stay text."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from triton_watchdog.config.analyze import MATCHER, MATCHERS
from triton_watchdog.core.errors import UserError
from triton_watchdog.core.units import MIB

PLACEHOLDER = "$selector"
_PLAIN_SELECTOR = re.compile(r"([A-Za-z_:][\w:]*)?\s*(?:\{(.*?),?\s*\})?", re.DOTALL)
_ANY_SERIES = 'no_such_label=""'
_ONCE = "max by (model, version, reason, gpu_uuid)"  # two jobs may scrape one pod


@dataclass(frozen=True, slots=True)
class Query:
    role: str
    text: str  # a selector, or the user's expression
    wrapper: str = "{}"  # what is computed from it for one pod
    scale: float = 1.0  # to bytes
    is_custom: bool = False

    @property
    def is_selector(self) -> bool:
        plain = _PLAIN_SELECTOR.fullmatch(self.text)
        return bool(plain and (not plain[2] or MATCHERS.fullmatch(plain[2])))

    def narrowed(self, matchers: str) -> str:
        plain = _PLAIN_SELECTOR.fullmatch(self.text)
        if plain and self.is_selector:
            return f"{plain[1] or ''}{{{joined([plain[2], matchers])}}}"
        return self.text.replace(PLACEHOLDER, matchers or _ANY_SERIES)

    def for_pod(self, labels: Mapping[str, str], selector: str) -> str:
        matchers = joined([selector, *(f"{key}={string(value)}" for key, value in labels.items())])
        if self.is_selector or not labels:
            return self.wrapper.format(self.narrowed(matchers))
        pod = "vector(1)"
        for key, value in labels.items():
            pod = f'label_replace({pod}, "{key}", {string(value.replace("$", "$$"))}, "", "")'
        return f"({self.narrowed(matchers)}) and on ({', '.join(labels)}) {pod}"


_PER_MODEL = f"sum by (model) ({_ONCE} ({{}}))"
# Each names one metric: Google's and Azure's services refuse a pattern of names.
# Of the queries for one role, a pod uses the first that has its series.
BUILT_IN = (
    Query("memory", 'container_memory_working_set_bytes{container!="POD"}'),
    Query("limit", 'container_spec_memory_limit_bytes{container!="POD"}'),
    Query("limit", 'kube_pod_container_resource_limits{resource="memory"}'),
    Query("gpu_memory", "DCGM_FI_DEV_FB_USED", scale=MIB),
    Query("gpu_memory", "nv_gpu_memory_used_bytes"),
    Query("gpu_limit", "nv_gpu_memory_total_bytes"),
    Query("gpu_free", "DCGM_FI_DEV_FB_FREE", scale=MIB),
    Query("own_memory", "triton_watchdog_memory_bytes"),
    Query("own_limit", "triton_watchdog_limit_bytes"),
    Query("requests", "nv_inference_request_success", _PER_MODEL),
    Query("failures", "nv_inference_request_failure", _PER_MODEL),
    Query("requests", "triton_watchdog_model_requests_total", _PER_MODEL),
    Query("loads", "triton_watchdog_model_loads_total", _PER_MODEL),
    Query("pending", "nv_inference_pending_request_count", _PER_MODEL),
    Query("pending", "triton_watchdog_model_pending_requests", _PER_MODEL),
)
MEMORY_ROLES = ("memory", "gpu_memory", "own_memory")


def queries_with(custom: Mapping[str, str]) -> list[Query]:
    replaced = {*custom, *(["failures"] if "requests" in custom else [])}
    kept = [query for query in BUILT_IN if query.role not in replaced]
    return [*(Query(role, text, is_custom=True) for role, text in custom.items()), *kept]


def string(value: str) -> str:
    """A PromQL string: Go's escapes include JSON's."""
    return json.dumps(value, ensure_ascii=False)


def selects(selector: str, labels: Mapping[str, str]) -> bool:
    """The selector applied here, to the result of an expression that has no place for it."""
    for key, operator, literal in MATCHER.findall(selector):
        value = labels.get(key.strip("\"'`"), "")
        wanted = literal[1:-1] if literal[0] == "`" else re.sub(r"\\([\\\"'])", r"\1", literal[1:-1])
        try:
            is_match = re.fullmatch(wanted, value) is not None if "~" in operator else wanted == value
        except re.error as error:
            raise UserError(f"--selector: {error}; or write {PLACEHOLDER} in the query") from None
        if is_match == operator.startswith("!"):
            return False
    return True


def joined(matchers: Iterable[str | None]) -> str:
    return ",".join(filter(None, matchers))
