"""A load that fills one GPU while another stays empty."""

from collections.abc import Sequence
from dataclasses import replace

from triton_watchdog.accounting.gpu_shares import GpuShare
from triton_watchdog.accounting.holders import gpu_series
from triton_watchdog.core.findings import Finding
from triton_watchdog.core.units import MIB
from triton_watchdog.core.words import listed, sentences
from triton_watchdog.explain.check import ServerState, ServerView
from triton_watchdog.explain.checks.failed_loads import is_out_of_memory
from triton_watchdog.explain.checks.model_configs import ONE_INSTANCE_FIX, llm_evidence, stacks_instances
from triton_watchdog.explain.knowledge import ServerFacts

FULL, EMPTY = 0.85, 0.05


class Check:
    """One full GPU beside an empty one is normal for a server that works. It matters when a load goes wrong."""

    def __init__(self) -> None:
        self._process: list[int] | None = None
        self._at_start: dict[str, float] = {}
        self._worst: tuple[GpuShare, GpuShare] | None = None  # kept, since a failed start frees its memory
        self._visible = 0

    def __call__(self, view: ServerView, server: ServerState) -> list[Finding]:
        shares, facts, life = view.account.gpus.shares, server.facts, server.life
        failed = [model for model, reason in server.failures.items() if is_out_of_memory(reason)]
        has_failed = bool(life.failed_starts or failed)
        if not (server.is_loading or has_failed):
            self._worst, self._process = None, None
            return []
        process = life.seen.identity if life.seen else self._process or []
        if process != self._process and shares:
            self._process, self._at_start = process, {share.uuid: _fullness(share) for share in shares}
        self._note(shares, has_failed)
        stacked = [name for name, config in facts.configs.items() if stacks_instances(config, self._visible)]
        if self._worst is None:
            return []
        full, empty = self._worst
        was_seen_filling = self._at_start.get(full.uuid, 1) < FULL or bool(full.by_role)
        if not (stacked or (has_failed and was_seen_filling)):
            return []
        finding = self._finding(full, empty, stacked, facts, has_failed)
        return [replace(finding, models=tuple(dict.fromkeys([*stacked, *failed])))]

    def _note(self, shares: Sequence[GpuShare], has_failed: bool) -> None:
        usable = [share for share in shares if not share.has_only_strangers]
        if len(usable) < 2:
            return
        full, empty = max(usable, key=_fullness), min(usable, key=_fullness)
        if _fullness(empty) > EMPTY and not has_failed:
            self._worst = None  # the other GPUs are filling too: only slower
        is_worse = self._worst is None or _fullness(full) > _fullness(self._worst[0])
        if _fullness(full) >= FULL and _fullness(empty) <= EMPTY and is_worse:
            self._worst, self._visible = (full, empty), len(usable)

    def _finding(
        self, full: GpuShare, empty: GpuShare, stacked: list[str], facts: ServerFacts, has_failed: bool
    ) -> Finding:
        summary = sentences(
            f"Loading filled {full.label} to {full.usage.used_bytes / MIB:,.0f} MiB ({_fullness(full):.0%}) while "
            f"{empty.label} held {empty.usage.used_bytes / MIB:,.0f} MiB.",
            f"Every instance of TensorRT-LLM model {listed(stacked)} lands on the same GPU."
            if stacked
            else None,
            "The load failed." if has_failed else "The load is likely to run out of memory.",
        )
        return Finding(
            id="gpu_imbalance",
            kind="gpu_imbalance",
            severity="critical" if has_failed else "warning",
            summary=summary,
            remedy=ONE_INSTANCE_FIX
            if stacked
            else "Spread the models over the GPUs: set `gpus` in each model's instance_group.",
            series=(gpu_series(full.uuid), gpu_series(empty.uuid)),
            evidence=tuple(
                line for model in stacked for line in llm_evidence(model, facts.configs[model], self._visible)
            ),
        )


def _fullness(share: GpuShare) -> float:
    return share.usage.used_bytes / (share.usage.limit_bytes or 1)
