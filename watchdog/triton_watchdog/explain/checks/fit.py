"""The models' peaks do not fit under a limit, or a deploy has made a model much larger."""

from triton_watchdog.accounting.limits import HOST, MACHINE
from triton_watchdog.core.findings import Finding, Severity
from triton_watchdog.core.units import DAY, MIB, format_size
from triton_watchdog.core.words import quoted
from triton_watchdog.explain import rollback
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.memory import NEARLY_FULL

MUCH_LARGER, LEAST_INCREASE = 1.5, 64 * MIB


def too_small(view: ServerView, server: ServerState) -> list[Finding]:
    account, findings = view.account, []
    limits = {
        name: one for name, one in account.memory.tritons_limits.items() if one.limit and one.label != MACHINE
    }
    if server.is_loading or view.acting_on:
        return []
    for memory, needed, costs in (
        ("host", account.costs.needed_host_bytes, account.costs.host),
        ("GPU", account.costs.needed_gpu_bytes, account.costs.gpu),
    ):
        own = [one for name, one in limits.items() if (name == HOST) == (memory == "host")]
        limit, used = sum(one.limit for one in own), sum(one.used for one in own)
        if not (limit and needed and costs and needed > limit):
            continue
        peaks = needed - max(cost.after_load_bytes or 0 for cost in costs.values())
        # An LLM fills its GPU on purpose, and a server that never reloads needs no room for that.
        may_reload = memory == "host" and bool(
            server.facts.process and server.facts.process.control_mode != "none"
        )
        is_pressing = peaks > limit or (may_reload and used >= NEARLY_FULL * limit)
        if peaks <= limit and not may_reload:
            continue
        is_leaking = any(one.verdict == "leak" for one in view.series)  # whose own finding says what to do
        what = (
            "its models' peaks do not fit together"
            if peaks > limit
            else "a reload of its largest model does not fit"
        )
        size = format_size(peaks if peaks > limit else needed)
        summary = (
            f"Triton's {memory} memory is limited to {format_size(limit)}, and {what}: that needs {size}."
        )
        remedy = f"Give it {format_size(needed)} or more, or run fewer instances or models."
        severity: Severity = "warning" if is_pressing and not is_leaking else "info"
        findings.append(
            Finding(f"limit_too_small:{memory.lower()}", "limit_too_small", severity, summary, remedy)
        )
    return findings


def grew(view: ServerView, server: ServerState) -> list[Finding]:
    findings = []
    for model, (*_, old, new) in (
        (name, kept) for name, kept in view.deploys.releases.items() if len(kept) > 1
    ):
        if not new.deploy or view.account.time - new.deploy.time > DAY or model not in view.account.loads:
            continue
        for memory, before, now in (
            ("host", old.host_bytes, new.host_bytes),
            ("GPU", old.gpu_bytes, new.gpu_bytes),
        ):
            if before and now and now >= max(MUCH_LARGER * before, before + LEAST_INCREASE):
                summary = (
                    f"Model {quoted(model)} takes {format_size(now)} of {memory} memory after loading, since "
                    f"{rollback.loaded(new.deploy)}. It took {format_size(before)}."
                )
                finding = Finding(
                    f"model_grew:{model}:{memory.lower()}",
                    "model_grew",
                    "info",
                    summary,
                    "Nothing, if that was meant.",
                    models=(model,),
                    suspect=model,
                    deploy=new.deploy,
                )
                findings.append(finding)
    return findings
