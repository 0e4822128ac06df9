"""What to do about memory: one step that gets it back now, then the lasting fix if one is known."""

from collections.abc import Sequence

from triton_watchdog.core.findings import Finding
from triton_watchdog.core.words import listed, quoted, sentences
from triton_watchdog.explain import diagnoses, recycling, rollback
from triton_watchdog.explain.knowledge import Advisory, ServerFacts
from triton_watchdog.explain.subject import Reload, Subject
from triton_watchdog.triton.model_config import backend, is_ensemble, lives_in_server

COPIES_TO_FIT = 2  # a load can take this many times the size that the model settles at

_FIND_THE_OWNER = {
    "gpu": "Run `nvidia-smi` on the node to see which program holds it. It is not shown to be Triton's.",
    "host": "Run `ps -eo rss,pid,args --sort=-rss` to see which program holds it. It is not shown to be Triton's.",
}


def known_leak(subject: Subject) -> Advisory | None:
    """The advisory that fits this leak, unless the probe has found the cause in the model's own code."""
    place = subject.place
    if (
        place.holder == "client"
        or subject.facts.is_pytriton
        or (
            subject.diagnosis
            and (
                subject.diagnosis.holder
                or subject.diagnosis.package
                or subject.diagnosis.cause == "response_cache"
            )
        )
    ):
        return None
    if subject.diagnosis and subject.diagnosis.cause == "not_live":
        return None
    stack = [frame.function or "" for frame in subject.diagnosis.allocated_by] if subject.diagnosis else []
    if known := subject.facts.advisory_in(stack):
        return known
    fitting = (
        advisory
        for advisory in subject.facts.advisories(subject.models)
        if not (advisory.function and any(stack))
        and advisory.memory in (None, place.memory)
        and advisory.driver
        in (None, "requests" if subject.lead.driver == "failures" else subject.lead.driver)
        and (place.holder in ("total", "shared_total") or advisory.holder in (None, place.holder))
    )
    return next(fitting, None)


def for_leak(subject: Subject, advisory: Advisory | None, *, is_pressing: bool) -> str:
    place, models = subject.place, subject.models
    if place.holder == "client":
        return "Restart the client before the limit. Then look for results or streams that it keeps."
    if subject.lead.driver == "reloads":
        less = f"Load {listed(models, 'or') or 'models'} less often, and do not retry a load that fails."
        restart = None if place.holder == "shared_total" else "To get the memory back, restart Triton."
        allocator = subject.facts.remedy("reloads", models) if place.memory == "host" else None
        return sentences(restart, advisory.remedy if advisory else allocator or less)
    if subject.lead.driver is None and place.holder is None and models:
        # In a file, a model's loads can look like its requests, and a recycle is one more load.
        return (
            f"Restart the process before the limit. Then look at the requests and loads of {listed(models)}."
        )
    lasting = advisory.remedy if advisory else _probes_fix(subject)
    if subject.lead.driver == "failures":
        lasting = lasting or "Then look at what a failed request leaves behind, such as a saved exception."
    return sentences(_free_now(subject, " before the limit" if is_pressing else None, is_leak=True), lasting)


def for_running_out(subject: Subject) -> str:
    if stall := subject.stall:
        return stall.remedy
    if subject.lead.verdict == "backlog":
        return for_backlog(subject)
    if subject.place.holder == "client":
        return "Restart the client before the limit, or raise its limit."
    return sentences(_free_now(subject, " before the limit, or raise the limit"), _probes_fix(subject))


def for_retention(subject: Subject) -> str:
    place = subject.place
    if place.holder == "client" or not subject.models:
        return "Nothing, while there is room. Smaller requests keep less."
    backfired = [model for model, reload in subject.reloads.items() if reload.has_backfired]
    lasting = subject.facts.remedy("reloads", backfired) or subject.facts.remedy(
        f"{place.memory}_pool", subject.models
    )
    return sentences(_free_now(subject, None), _probes_fix(subject) or lasting)


def for_backlog(subject: Subject) -> str:
    if subject.place.holder == "client":
        return (
            "Bound the client's concurrency: keep a fixed number of requests in flight, and send the next "
            "only when one completes."
        )
    models = f" to {listed(subject.models, 'or')}" if subject.models else ""
    return (
        subject.facts.remedy("queue", subject.models)
        or f"Add replicas, or send fewer requests{models} at once."
    )


def to_recycle(model: str, purpose: str, facts: ServerFacts, others: Sequence[Finding]) -> str | None:
    """A sentence with the command that reloads the model. None where that cannot work on this server."""
    return None if recycling.obstacle(model, facts, others) else recycling.step(model, purpose, facts, others)


def _free_now(subject: Subject, when: str | None, *, is_leak: bool = False) -> str:
    """An outage is suggested only to avoid a worse one, which `when` names."""
    place, facts = subject.place, subject.facts

    def restart(what: str) -> str:
        return (
            f"Restart {what}{when}."
            if when
            else f"Nothing, while there is room: only a restart of {what} frees it."
        )

    if facts.is_pytriton and place.holder != "shared_total":
        whose = f"of {listed(subject.models, 'or')} " if subject.models else ""
        return f"{restart('the program')} Then look at what the inference function {whose}keeps between requests."
    reloads = {
        model: subject.reloads.get(model, Reload())
        for model in subject.models
        if _is_freed_by_reload(model, subject)
    }
    models = [model for model in reloads if not reloads[model].has_backfired]
    obstacle = recycling.obstacle(models[0], facts, subject.others) if models else None
    if models and not obstacle:
        return _recycle(subject, models, reloads[models[0]], is_pressing=bool(when), is_leak=is_leak)
    if len(subject.models) == 1 and models and when:
        size, room = reloads[models[0]].size, subject.headroom
        step = rollback.touch(models[0], reloads[models[0]].version, facts)
        if step and (room is None or room >= COPIES_TO_FIT * size):
            return step
    if reloads and not models:
        obstacle = f"Reloads of {listed(reloads)} have left more behind than another would free."
    if place.holder == "shared_total" and place.memory:
        return _FIND_THE_OWNER[place.memory]
    if place.holder is None:
        return restart("the process")
    if subject.models:
        obstacle = obstacle or f"Reloading {listed(subject.models, 'or')} does not free this memory."
    return f"{restart('Triton')} {obstacle or 'No single model is shown to hold the memory.'}"


def _recycle(
    subject: Subject, models: Sequence[str], reload: Reload, *, is_pressing: bool, is_leak: bool
) -> str:
    first, room = models[0], subject.headroom
    is_tight = bool(reload.size) and room is not None and room < COPIES_TO_FIT * reload.size
    if is_tight and not is_pressing:
        return f"Nothing, while there is room: two copies of {quoted(first)} may not fit, and an unload fails requests."
    purpose, is_named = "To free it now", len(subject.models) == 1
    if not is_named:
        purpose = f"Recycle {listed(models)} one at a time until the memory falls. First"
    elif subject.place.holder is None:
        purpose = "To free it, run this beside the server"
    takes_down = (first, *reload.ensembles) if is_tight else ()
    return recycling.step(
        first, purpose, subject.facts, subject.others, takes_down=takes_down, is_leak=is_leak and is_named
    )


def _is_freed_by_reload(model: str, subject: Subject) -> bool:
    config, place = subject.facts.configs.get(model), subject.place
    if config is None or place.holder == "stub":
        return True
    if is_ensemble(config) or (backend(config) == "tensorflow" and place.memory == "gpu"):
        return False
    return place.holder != "server" or lives_in_server(config)


def _probes_fix(subject: Subject) -> str | None:
    fix = subject.diagnosis and diagnoses.fix(subject.diagnosis, on_gpu=subject.place.memory == "gpu")
    return f"To fix it, {fix}." if fix else None
