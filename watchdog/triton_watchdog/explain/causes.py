"""One cause shows in several series of a live server. This gathers them, with what is known around them."""

from dataclasses import replace
from typing import Literal

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.holders import SERVER, SHM, gpu_series, holder
from triton_watchdog.core.diagnosis import Diagnosis
from triton_watchdog.core.verdicts import BY_REQUESTS, SeriesReport
from triton_watchdog.core.words import listed, quoted
from triton_watchdog.explain.allocations import NOT_LOADED, NOT_ON_A_GPU
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.explain.memory import blamed
from triton_watchdog.explain.subject import Place, Reload, Subject
from triton_watchdog.triton.arguments import response_cache_bytes
from triton_watchdog.triton.model_config import lives_in_server, section

CACHE_WITH_INDEX = 1.25  # the keys of the response cache are outside its size


def models_behind(one: SeriesReport) -> tuple[str, ...]:
    owner = holder(one.name).model
    return (owner,) if owner else blamed(one)


def _processes_first(one: SeriesReport) -> tuple[bool, float]:
    size = one.retained_bytes if one.verdict == "retention" else one.bytes_per_hour
    return holder(one.name).role is None, -(size or 0)


def by_cause(series: list[SeriesReport]) -> list[list[SeriesReport]]:
    groups: list[list[SeriesReport]] = []
    # Those that name one model come first, so that vaguer ones can join them.
    for one in sorted(series, key=lambda one: (holder(one.name).role is None, len(models_behind(one)) != 1)):
        related = [group for group in groups if _same_resource(one, group[0])]
        group = next((group for group in related if _same_cause(one, group[0])), None)
        if group is None and holder(one.name).role is None and one.name != SHM:
            # A total is the sum of its processes, whatever it makes of their mixture.
            gpu = holder(one.name).gpu
            group = next(
                (group for group in related if any(holder(it.name).gpu == gpu for it in group)), None
            )
        if group is not None:
            group.append(one)
        elif one.name != SHM:  # alone, /dev/shm is a finding of its own kind
            groups.append([one])
    return [sorted(group, key=_processes_first) for group in groups]


def _same_resource(one: SeriesReport, other: SeriesReport) -> bool:
    ours, theirs = holder(one.name), holder(other.name)
    return (ours.gpu is None) == (theirs.gpu is None) and ours.client == theirs.client


def _same_cause(one: SeriesReport, other: SeriesReport) -> bool:
    if (
        one.driver
        and other.driver
        and one.driver != other.driver
        and {one.driver, other.driver} != {*BY_REQUESTS}
    ):
        return False
    ours, theirs = set(models_behind(one)), set(models_behind(other))
    return bool(ours & theirs) if ours and theirs else not (ours or theirs) or holder(one.name).role is None


def subject_of(
    group: list[SeriesReport], view: ServerView, server: ServerState, models: tuple[str, ...] | None = None
) -> Subject:
    lead, facts, place = group[0], server.facts, _place(group[0], view.account, server.facts)
    if models is None:
        models = min(filter(None, map(models_behind, group)), key=len, default=())
    inside = tuple(name for name, config in facts.configs.items() if lives_in_server(config))
    notes = []
    if not models and place.holder in ("server", "total"):
        if lead.verdict == "retention":
            models = inside
        elif lead.verdict == "backlog":
            models = tuple(model.name for model in view.account.statuses if model.pending)
        elif inside:
            notes.append(
                f"The candidates are Triton itself and the models that run inside it: {listed(inside)}."
            )
    if server.failures and lead.verdict == "leak" and lead.driver not in BY_REQUESTS and not place.model:
        notes.append(
            f"{listed(server.failures)} failed to load, and each failed attempt can leave memory behind."
        )
    diagnosis = next((view.diagnoses[one.name] for one in group if one.name in view.diagnoses), None)
    if place.memory == "host" and place.holder in ("server", "total"):
        diagnosis = _response_cache(models, view, facts) or diagnosis
    if lead.verdict == "leak" and place.model and not getattr(facts.settings, "probe_dir", None):
        notes.append("The probe would name the line of code: `triton-watchdog doctor` says how to add it.")
    if lead.verdict == "leak" and place.memory == "gpu":
        notes.append(NOT_ON_A_GPU)
    elif lead.verdict == "leak" and place.holder == "server" and not view.has_heap_sampler:
        notes.append(NOT_LOADED)
    subject = Subject(
        group,
        place,
        models,
        facts=facts,
        others=[*view.others, *server.progress.stalls],
        diagnosis=diagnosis,
        reloads={model: _reload(model, place, view.account) for model in models},
        notes=tuple(notes),
        deploy=next(
            (view.blamed_deploys[one.name] for one in group if one.name in view.blamed_deploys), None
        ),
        on_trial=view.deploys_on_trial.get(lead.name),
    )
    limit = view.account.memory.limits.get(subject.soonest.name)
    if limit is None or not limit.limit:
        return subject
    return replace(subject, limit_name=limit.label, fullness=limit.used / limit.limit)


def _response_cache(models: tuple[str, ...], view: ServerView, facts: ServerFacts) -> Diagnosis | None:
    """While the server has grown by less than its cache takes, and a model behind the growth uses that."""
    size = response_cache_bytes(facts.process.arguments if facts.process else ())
    grown = next((one.retained_bytes for one in view.series if one.name == SERVER), None)
    users = (
        section(facts.configs.get(name, {}), "response_cache").get("enable")
        for name in models or facts.configs
    )
    if grown is None or grown >= CACHE_WITH_INDEX * size or not any(users):
        return None
    return Diagnosis("response_cache", bytes_to_fill=max(size - grown, 0))


def _reload(model: str, place: Place, account: Account) -> Reload:
    costs, on_gpu = account.costs, place.memory == "gpu"
    cost = (costs.gpu if on_gpu else costs.host).get(model)
    has_backfired = not on_gpu and costs.reloads_cost_more(model)
    version = str(max(account.versions(model), default="")) or None
    return Reload(
        cost.after_load_bytes or 0 if cost else 0, account.ensembles_over(model), has_backfired, version
    )


def _place(lead: SeriesReport, account: Account, facts: ServerFacts) -> Place:
    place = holder(lead.name)
    gpu = next(
        (label for uuid, label in account.gpus.labels.items() if gpu_series(uuid) == f"gpu/{place.gpu}"),
        "GPU",
    )
    where = f"({gpu} memory)" if place.gpu else "(host memory)"
    memory: Literal["gpu", "host"] = "gpu" if place.gpu else "host"
    if place.model:
        return Place(f"model {quoted(place.model)} {where}", "stub", memory, place.model)
    if place.client:
        return Place(f"client {quoted(place.client)} {where}", "client", memory)
    if place.role and facts.is_pytriton:
        return Place(f"the PyTriton program {where}", "server", memory)
    if place.role:
        return Place(f"tritonserver {where}", "server", memory)
    # Accounting leaves a total its driver only where that is evidence of whose growth it is.
    ownership = account.memory.ownership.get(lead.name)
    if ownership == "own" or (ownership == "if_driven" and lead.driver and facts.uses_gpu):
        return Place(f"{gpu} (device total)" if place.gpu else "Triton's container", "total", memory)
    shared = f"{gpu} (device total, " if place.gpu else "Triton's cgroup ("
    return Place(f"{shared}other programs included)", "shared_total", memory)
