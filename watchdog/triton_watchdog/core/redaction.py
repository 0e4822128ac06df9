"""Keeps secrets out of the text that leaves the watchdog."""

import re
from collections.abc import Iterable

HIDDEN = "[hidden]"
SHORTEST_SECRET = 4  # a shorter value would be found inside ordinary words

_LOGIN = re.compile(r"(?<=://)[^\s/?#]+(?=@)")
# Up to the next space, less the punctuation of the sentence or the quotes of a command.
_QUERY = re.compile(r"""(://[^\s?]*\?)\S*[^\s.,:;'"`)]""")
_PROSE = ("summary", "remedy", "evidence", "detail", "fix", "text")


def redact(text: str) -> str:
    """Hides the login and the query of every URL, whoever wrote it."""
    if "://" not in text:
        return text
    return _QUERY.sub(rf"\1{HIDDEN}", _LOGIN.sub(HIDDEN, text))


class Redacted:
    """The base of each dataclass whose prose people read. It holds no secret, whether built or loaded."""

    __slots__ = ()

    def __post_init__(self) -> None:
        for name in _PROSE:
            if prose := getattr(self, name, None):
                safe = redact(prose) if isinstance(prose, str) else tuple(map(redact, prose))
                object.__setattr__(self, name, safe)


def without_echoes(reply: str, sent: Iterable[str]) -> str:
    """An error page may repeat the credentials that it was sent. `Bearer X` also hides a bare X."""
    secrets = {part for value in sent for part in (value, value.rpartition(" ")[2])}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            reply = re.sub("".join(map(_however_escaped, secret)), HIDDEN, reply)
    return reply


def _however_escaped(character: str) -> str:
    """As itself, or as JSON, a URL or HTML would write it."""
    if character.isalnum():
        return character
    code = ord(character)
    return rf"(?i:\\u{code:04x}|%{code:02x}|&#?\w+;|\\?{re.escape(character)})"
