"""A deploy in words, and the steps that undo it on this server."""

import shlex
from datetime import UTC, datetime
from urllib.parse import quote

from triton_watchdog.core.findings import Deploy
from triton_watchdog.core.words import quoted
from triton_watchdog.explain.knowledge import ServerFacts
from triton_watchdog.triton import arguments


def loaded(deploy: Deploy) -> str:
    when = f"{datetime.fromtimestamp(deploy.time, UTC):%d %b %H:%M} UTC"
    verb = {"files": "were loaded", "triton": "started", "revision": "started"}.get(
        deploy.change, "was loaded"
    )
    return f"{'a ' * (deploy.change == 'config')}{deploy.label} {verb} on {when}"


def before(deploy: Deploy) -> str:
    if deploy.change in ("files", "config"):
        return "It was flat before."
    return f"{deploy.change.capitalize()} {deploy.previous_version} was flat."


def steps(deploy: Deploy, facts: ServerFacts) -> str:
    model = deploy.model or ""
    if deploy.change == "triton":
        return f"Roll back to Triton {deploy.previous_version}."
    if deploy.change == "version":
        old, new = (quoted(f"{model}/{version}") for version in (deploy.previous_version, deploy.version))
        is_single = "," not in f"{deploy.version}{deploy.previous_version}"
        is_pinned = "specific" in (facts.configs.get(model, {}).get("version_policy") or {})
        undo = f"move {new} out of the model repository, and make sure that {old} is in it"
        undo = undo if is_single and not is_pinned else "put back its version folders and its config.pbtxt"
        first = f"Roll back to version {deploy.previous_version}: {undo}."
    else:
        what = "config.pbtxt" if deploy.change == "config" else "files"
        first = f"Roll back: put back the earlier {what} of {quoted(model)}."
    mode = facts.process.control_mode if facts.process else None
    if mode == "explicit":
        url = f"{facts.settings.triton_url}/v2/repository/models/{quote(model, safe='')}/load"
        return f"{first} Then run `curl -X POST {shlex.quote(url)}`."
    return f"{first} {'Triton loads that at its next poll.' if mode == 'poll' else 'Then restart Triton.'}"


def touch(model: str, version: str | None, facts: ServerFacts) -> str | None:
    """In poll mode, the step that reloads a model. None unless its folder is known."""
    if not (facts.process and facts.process.control_mode == "poll" and version):
        return None
    folders = arguments.repositories(facts.process.arguments)
    if len(folders) != 1 or not folders[0].startswith("/"):
        return None
    folder = shlex.quote(f"{folders[0].rstrip('/')}/{model}/{version}")
    return f"To free it now, run `touch {folder}/*` where Triton runs. Triton reloads the model at its next poll."
