"""Who hears of findings."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, field_validator, model_validator
from pydantic_settings import NoDecode

from triton_watchdog.config.fields import (
    Duration,
    Headers,
    Lines,
    Names,
    SecretUrl,
    Section,
    check_url,
    setting,
)
from triton_watchdog.core.findings import Severity
from triton_watchdog.core.kinds import KINDS

OWN_LABELS = ("alertname", "server", "id", "kind", "severity", "model")


def _distinct_urls(value: Any) -> Any:
    """One URL, a list of them, or a variable with one on each line."""
    urls = (value.splitlines() or [value]) if isinstance(value, str) else value
    if isinstance(urls, list | tuple) and all(isinstance(url, str) for url in urls):
        return list(dict.fromkeys(url.strip() for url in urls if url.strip())) or urls
    return urls


SecretUrls = Annotated[tuple[SecretUrl, ...], NoDecode, BeforeValidator(_distinct_urls)]


class AlertSettings(Section):
    webhook_url: SecretUrls = setting((), "Post findings here as JSON. A URL or @FILE. Repeatable.", "URL")
    webhook_header: Headers = setting(
        (), "A header to send to every webhook, as 'Name: value' or @FILE. Repeatable.", "HEADER"
    )
    webhook_min_severity: Severity = setting("warning", "The least severity that a webhook hears of.")
    slack_webhook_url: SecretUrls = setting(
        (), "A Slack incoming webhook. A URL or @FILE. Repeatable.", "URL"
    )
    slack_min_severity: Severity = setting("warning", "The least severity that Slack hears of.")
    alertmanager_url: SecretUrls = setting(
        (), "An Alertmanager, such as http://alertmanager:9093. A URL or @FILE. Repeatable.", "URL"
    )
    alertmanager_header: Headers = setting(
        (), "A header to send to every Alertmanager, as 'Name: value' or @FILE. Repeatable.", "HEADER"
    )
    alertmanager_min_severity: Severity = setting("warning", "The least severity that Alertmanager hears of.")
    label: Lines = setting((), "A label on every alert, such as team=search. Repeatable.", "NAME=VALUE")
    remind_after: Duration = setting(
        "24h", "Repeat an open alert after this long; a critical one after a sixth of it.", "DURATION"
    )
    mute: Names = setting(
        (),
        "Send no alert of this kind, or only none about these models: leak:bert*. Repeatable.",
        "KIND[:GLOB]",
    )
    runbook_url: Annotated[str, AfterValidator(check_url)] | None = setting(
        None, "Where you publish docs/runbook.md. Alerts link to its section for their kind.", "URL"
    )

    @field_validator("mute")
    @classmethod
    def _mutes_name_a_kind(cls, mutes: tuple[str, ...]) -> tuple[str, ...]:
        for mute in mutes:
            kind, colon, models = mute.partition(":")
            if kind not in ("*", *KINDS):
                raise ValueError(f"{kind!r} is not a kind of finding; write for example leak or leak:MODEL")
            if colon and not models:
                raise ValueError(f"{mute!r} names no model after the colon")
            # Model names have endings such as :8b and :135m, so minutes are left to the daemon's check.
            if timed := re.fullmatch(r"(?:(.+):)?((?:[0-9.]+[wdh])+(?:[0-9]+m)?)", models):
                raise ValueError(
                    f"{mute!r} ends in a duration, but a mute never expires; "
                    f"run `triton-watchdog silence {timed[1] or 'MODEL'} --for {timed[2]}`. "
                    f"If a model has that name, write {mute[:-1]}[{mute[-1]}]"
                )
        return mutes

    @field_validator("label")
    @classmethod
    def _labels_are_valid(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        names = [label.partition("=")[0] for label in labels]
        for label, name in zip(labels, names, strict=True):
            if not re.fullmatch(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*=.+", label) or not label.isprintable():
                raise ValueError(f"{label!r} is not NAME=VALUE, with a name of letters, digits and _")
            if re.search(r",\s*\w+=", label):
                raise ValueError(
                    f"{label!r} holds several labels; repeat the flag, or put each on its own line"
                )
            if name in OWN_LABELS:
                raise ValueError(f"the watchdog sets the label {name!r} itself; choose another name")
            if names.count(name) > 1:
                raise ValueError(f"the label {name!r} is given twice")
        return labels

    @model_validator(mode="after")
    def _headers_have_a_sink(self) -> Self:
        if self.webhook_header and not self.webhook_url:
            raise ValueError("--webhook-header needs --webhook-url")
        if self.alertmanager_header and not self.alertmanager_url:
            raise ValueError("--alertmanager-header needs --alertmanager-url")
        return self

    @property
    def labels(self) -> dict[str, str]:
        return dict(label.split("=", 1) for label in self.label)
