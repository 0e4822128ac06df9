"""The list of actions. Each is a module with the members of `Action`."""

from collections.abc import Iterator
from typing import Protocol

import structlog

from triton_watchdog.actions import recycle, unload
from triton_watchdog.actions.control import Control
from triton_watchdog.actions.execution import Ended, Execution, Stopping
from triton_watchdog.actions.job import Job, Proposal, Result
from triton_watchdog.actions.safety.approval import approve
from triton_watchdog.actions.sleep import action as sleep
from triton_watchdog.actions.triggers import Situation
from triton_watchdog.core.report import ActionKind

log = structlog.get_logger()


class Action(Protocol):
    VERB: str  # for messages, with a place for the model
    PAST: str

    def propose(self, now: Situation, model: str) -> Iterator[Proposal]:
        """The reasons that the settings give for acting on this model."""

    def plan(self, now: Situation, job: Job) -> Job:
        """Makes this action's own safety checks, and completes the job. Raises Refusal or NotNow."""

    def run(self, execution: Execution) -> Result:
        """Also finishes a job that was interrupted. May raise Ended in place of returning."""


ACTIONS: dict[ActionKind, Action] = {"sleep": sleep, "unload": unload, "recycle": recycle}


def proposals_for(now: Situation) -> list[Proposal]:
    """The most urgent first, then the largest and longest idle."""
    found = [one for model in now.models for action in ACTIONS.values() for one in action.propose(now, model)]
    return sorted(found, key=lambda one: (not one.is_urgent, one.seconds_left or 0, -one.priority))


def plan(now: Situation, control: Control, proposal: Proposal) -> Job:
    """Makes every safety check. Raises Refusal or NotNow."""
    return ACTIONS[proposal.action].plan(now, approve(now, control, proposal))


def run(execution: Execution) -> Result:
    """Ends the job whatever happens, unless the watchdog is stopping."""
    try:
        return ACTIONS[execution.job.proposal.action].run(execution)
    except Ended as ended:
        return ended.result
    except Stopping:
        raise
    except Exception as error:
        log.exception("unexpected error", part="an action")
        fix = f"Check that `{execution.job.model}` is served, and report this with the watchdog's log."
        return Result("failed", f"the watchdog met an unexpected {type(error).__name__}", fix)
