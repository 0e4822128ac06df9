"""Tells from processes and bytes whether an action worked. Triton answers 200 also when it has done nothing."""

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.limits import HOST, Sizes, amounts, of_series
from triton_watchdog.accounting.server import is_own
from triton_watchdog.actions.job import Job, Result
from triton_watchdog.actions.safety import room
from triton_watchdog.core.observation import MODEL_ROLE, SERVER_ROLE
from triton_watchdog.core.units import MIB

LEAST_FREED = 4 * MIB  # a healthy process wobbles by less
LEAST_SHARE = 1 / 3  # of the growth: a stub's shared memory leaves the server with it, which cures nothing

_STREAM_FIX = "Make its gRPC clients open new streams from time to time. The memory comes back when they do."


def _fall(job: Job, account: Account) -> Sizes:
    """Negative for a rise. A resource that cannot be read now is left out: it is unknown, not all freed."""
    after = account.held_by(job.role, job.itemised)
    if job.role == SERVER_ROLE and account.is_asleep(job.model) and HOST in after:
        after[HOST] += account.held_by(MODEL_ROLE + job.model)[HOST]
    readable = account.free if job.itemised and account.observation.gpu else after
    return {name: size - after.get(name, 0) for name, size in job.before.items() if name in readable}


def has_worked(job: Job, account: Account) -> bool:
    if job.proposal.trigger == "dead_stub":
        return bool(account.living_stubs(job.model)) and not account.dead_stubs(job.model)
    return not job.before or _is_enough(job, of_series(_fall(job, account), job.proposal.series))


def result(job: Job, before: Account | None, account: Account) -> Result:
    """Where too little came back, the action says why, and what to do."""
    falls, lingering = _fall(job, account), job.lingering_stubs(account)
    if job.proposal.trigger == "dead_stub":
        if account.living_stubs(job.model) != lingering:
            return Result("done", "a new stub serves it")
        return Result("failed", "no new stub has started", "Triton's log has the details.")
    if before is None or _others_changed(job, before, account):
        falls = {name: size for name, size in falls.items() if is_own(job.role, name, job.itemised)}
    sizes = {name: max(size, 0) for name, size in falls.items()}
    if lingering:
        detail = f"an open gRPC stream or a long request keeps its old stub (PID {lingering[0][0]}) alive"
        return Result("ineffective", detail, _STREAM_FIX, sizes, lingering)
    expected = of_series(sizes, job.proposal.series)
    if _is_enough(job, expected):
        return Result("done", freed=sizes, spare=room.spare(account, job.need))
    if not expected or expected.keys() != of_series(job.before, job.proposal.series).keys():
        return Result("done", "what that freed cannot be measured")
    if risen := {name: -size for name, size in falls.items() if -size >= LEAST_FREED}:
        return Result("ineffective", f"usage rose by {amounts(risen)}", freed=sizes, risen=risen)
    return Result("ineffective", "little memory came back", freed=sizes)


def _is_enough(job: Job, sizes: Sizes) -> bool:
    return any(size >= max(LEAST_FREED, LEAST_SHARE * job.grown.get(name, 0)) for name, size in sizes.items())


def _others_changed(job: Job, before: Account, after: Account) -> bool:
    """Then a fall in memory that models share may be another's, and a rise may hide this one's."""
    others = (before.loads.keys() | after.loads.keys()) - set(job.models)
    return not all(after.has_same_load(before, model) for model in others)
