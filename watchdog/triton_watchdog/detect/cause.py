"""Names a driver and a model only as far as the data separates them from the others."""

from collections.abc import Sequence

from triton_watchdog.detect import thresholds
from triton_watchdog.detect.state import Cause, Term


def name_cause(
    terms: Sequence[Term], lead_share: float, plausible: Sequence[Term], counted: bool
) -> tuple[Cause, list[Term]]:
    """The cause, and the terms to forecast by.

    `terms` is the fit, largest share first. Any `plausible` term could take the place of the first;
    the best comes first.
    """
    if any(term.driver == "requests" for term in plausible):  # a steady share of them may fail
        plausible = [term for term in plausible if term.driver != "failures"]
    # Prefer one model to all of them, and requests to time: if time were wrongly chosen, a pause in
    # traffic would look like the end of the leak.
    lead = min(plausible, key=lambda term: (term.driver == "time", len(term.models) > 1))
    if len(plausible[0].models) > 1 and plausible[0].bytes_each < thresholds.DOMINANT * lead.bytes_each:
        lead = plausible[0]  # unless all fit best, and the one is a small part of them
    driver = lead.driver if all(term.driver == lead.driver for term in plausible) else None
    if driver == "time" and not counted:
        driver = None
    alike = [
        term for term in plausible if term.driver == lead.driver and len(term.models) == len(lead.models)
    ]
    others = [term for term in terms[1:] if (term.driver, term.models) != (lead.driver, lead.models)]
    if len(others) < len(terms) - 1:
        lead, others = terms[0], list(terms[1:])
    candidates = tuple(dict.fromkeys(model for term in (*alike, *others) for model in term.models))
    alone = len(alike) == len(lead.models) == 1 and (
        lead_share >= thresholds.DOMINANT or not any(term.models for term in others)
    )
    sized = driver is not None or alone
    cause = Cause(
        driver,
        lead.models[0] if driver and alone else None,
        candidates,
        lead.bytes_each if sized and lead.driver == "requests" else None,
        lead.bytes_each if sized and lead.driver == "reloads" else None,
        lead.bytes_each if sized and lead.driver == "failures" else None,
    )
    return cause, [lead, *others]
