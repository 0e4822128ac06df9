"""Who hears of findings."""

import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr, field_validator, model_validator
from pydantic_settings import NoDecode

from triton_watchdog.config.fields import (
    Duration,
    Lines,
    Names,
    SecretUrl,
    Section,
    SinkHeaders,
    check_url,
    header_values,
    setting,
    split_receiver,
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


def _link(url: str) -> str:
    """It is published in every alert, so a login is left out."""
    parts = urlsplit(check_url(url))
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()


def headers_for(url: str, headers: tuple[SecretStr, ...]) -> dict[str, str]:
    lines = (split_receiver(header.get_secret_value()) for header in headers)
    return header_values(tuple(SecretStr(header) for receiver, header in lines if _covers(receiver, url)))


def _covers(receiver: str, url: str) -> bool:
    """By whole parts, so that https://a.example covers neither https://a.example.org nor another port."""
    if receiver in ("", "*"):
        return True
    start, whole = urlsplit(_link(receiver)), urlsplit(_link(url))
    return (
        (start.scheme, start.netloc.lower()) == (whole.scheme, whole.netloc.lower())
        and f"{whole.path}/".startswith(f"{start.path.rstrip('/')}/")
        and start.query in ("", whole.query)
    )


def _check_receivers(service: str, urls: tuple[SecretStr, ...], headers: tuple[SecretStr, ...]) -> None:
    if headers and not urls:
        raise ValueError(f"--{service}-header needs --{service}-url")
    for header in headers:
        receiver, _ = split_receiver(header.get_secret_value())
        if not receiver and len(urls) > 1:
            raise ValueError(
                f"--{service}-header: with several URLs, say which gets it, as in 'https://HOST Name: value'; "
                "'* Name: value' sends it to all"
            )
        if not any(_covers(receiver, url.get_secret_value()) for url in urls):
            raise ValueError(f"--{service}-header: no --{service}-url starts with the URL before the header")


SecretUrls = Annotated[tuple[SecretUrl, ...], NoDecode, BeforeValidator(_distinct_urls)]


class AlertSettings(Section):
    webhook_url: SecretUrls = setting((), "Post findings here as JSON. A URL or @FILE. Repeatable.", "URL")
    webhook_header: SinkHeaders = setting(
        (),
        "A header, as 'Name: value' or @FILE. With several webhooks, put the start of its URL or * before it. "
        "Repeatable.",
        "HEADER",
    )
    webhook_min_severity: Severity = setting("warning", "The least severity that a webhook hears of.")
    slack_webhook_url: SecretUrls = setting(
        (), "A Slack incoming webhook. A URL or @FILE. Repeatable.", "URL"
    )
    slack_min_severity: Severity = setting("warning", "The least severity that Slack hears of.")
    alertmanager_url: SecretUrls = setting(
        (), "An Alertmanager, such as http://alertmanager:9093. A URL or @FILE. Repeatable.", "URL"
    )
    alertmanager_header: SinkHeaders = setting(
        (), "A header for Alertmanager, written like --webhook-header. Repeatable.", "HEADER"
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
    runbook_url: Annotated[str, AfterValidator(_link)] | None = setting(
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
        _check_receivers("webhook", self.webhook_url, self.webhook_header)
        _check_receivers("alertmanager", self.alertmanager_url, self.alertmanager_header)
        return self

    @property
    def labels(self) -> dict[str, str]:
        return dict(label.split("=", 1) for label in self.label)
