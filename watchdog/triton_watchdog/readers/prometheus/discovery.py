"""Finds the pods in Prometheus, and which queries have something on each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from triton_watchdog.core.errors import UserError
from triton_watchdog.readers.prometheus.client import Labels, Prometheus, Window
from triton_watchdog.readers.prometheus.queries import MEMORY_ROLES, PLACEHOLDER, Query, selects

MAX_PODS = 10_000
# An exporter that describes other pods has their names in `exported_*`, and its own in the plain labels.
_POD = ("exported_pod", "pod", "pod_name", "kubernetes_pod_name")
_NAMESPACE = ("exported_namespace", "namespace", "kubernetes_namespace", "pod_namespace")


@dataclass(frozen=True, slots=True, order=True)
class PodName:
    """Outside Kubernetes, `pod` is a Docker container or a scraped address, and `is_pod` is false."""

    cluster: str
    namespace: str
    pod: str
    is_pod: bool = True

    def __str__(self) -> str:
        return "/".join(filter(None, (self.cluster, self.namespace, self.pod)))


@dataclass(frozen=True, slots=True)
class PodQuery:
    """One query for one pod."""

    query: Query
    labels: Labels
    selector: str = ""


@dataclass(slots=True)
class Pod:
    name: PodName
    queries: dict[str, PodQuery] = field(default_factory=dict)  # by role


def find_pods(prometheus: Prometheus, queries: Sequence[Query], selector: str, window: Window) -> list[Pod]:
    """A selector such as `job="triton"` fits only some metrics; the pods that it names get all the rest."""
    found = {query: _queries_by_pod(prometheus, query, selector, window) for query in queries}
    wanted = {name for by_name in found.values() for name in by_name}
    if selector and wanted:
        found |= {one: _queries_by_pod(prometheus, one, "", window) for one in queries if not found[one]}
    pods = {name: Pod(name) for name in sorted(wanted)}
    by_pod: dict[str, list[PodName]] = defaultdict(list)
    for name in pods:
        by_pod[_joining_part(name)].append(name)
    for query, by_name in found.items():
        for name, pod_query in by_name.items():
            for owner in _owners(name, query, by_pod.get(_joining_part(name), [])):
                pods[owner].queries.setdefault(query.role, pod_query)
    with_memory = [pod for pod in pods.values() if pod.queries.keys() & MEMORY_ROLES]
    if len(with_memory) > MAX_PODS:
        raise UserError(f"there are more than {MAX_PODS:,} pods, the limit; narrow them with --selector")
    return with_memory


def _queries_by_pod(
    prometheus: Prometheus, query: Query, selector: str, window: Window
) -> dict[PodName, PodQuery]:
    if query.is_selector:
        all_labels = prometheus.series(query.narrowed(selector), window)
    else:
        all_labels = prometheus.labels_of(query.narrowed(selector), window)
        if PLACEHOLDER not in query.text:
            all_labels = [labels for labels in all_labels if selects(selector, labels)]
    by_name = {}
    for labels in all_labels:
        if identity := _identify(labels, query):
            by_name[identity[0]] = PodQuery(query, identity[1], selector)
    return by_name


def _identify(labels: Labels, query: Query) -> tuple[PodName, Labels] | None:
    """Whose series this is, and the labels that say so."""
    cluster, namespace, pod = (_first(labels, keys) for keys in (("cluster",), _NAMESPACE, _POD))
    keys = [cluster, namespace, pod]
    if not pod:
        is_cadvisor = "id" in labels and not query.is_custom
        if is_cadvisor and "name" not in labels:
            return None  # a cgroup of the machine, not a container
        keys = [cluster, _first(labels, ("instance",)), "name" if is_cadvisor else None]
    values = [labels[key] if key else "" for key in keys]
    if not keys[2]:
        values = [values[0], "", values[1] or "all"]
    return PodName(values[0], values[1], values[2], bool(pod)), {key: labels[key] for key in keys if key}


def _first(labels: Labels, keys: Iterable[str]) -> str | None:
    return next((key for key in keys if key in labels), None)


def _joining_part(name: PodName) -> str:
    return name.pod if name.is_pod or name.namespace else name.pod.rpartition(":")[0] or name.pod


def _owners(name: PodName, query: Query, namesakes: list[PodName]) -> list[PodName]:
    """Who else a series describes: one that lacks a namespace, or Triton's traffic beside DCGM's port."""
    if query.role in MEMORY_ROLES:
        return [name] if name in namesakes else []
    if name.is_pod:
        return [other for other in namesakes if _agree(name, other)]
    is_traffic = query.role in ("requests", "failures", "pending", "loads")
    return [other for other in namesakes if other == name or (is_traffic and len(namesakes) == 2)]


def _agree(one: PodName, other: PodName) -> bool:
    pairs = ((one.cluster, other.cluster), (one.namespace, other.namespace))
    return all(not first or not second or first == second for first, second in pairs)
