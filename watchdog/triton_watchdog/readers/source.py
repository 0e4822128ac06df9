"""Reads a file or standard input as text, unpacking gzip."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from triton_watchdog.core.errors import UserError
from triton_watchdog.core.text import decode
from triton_watchdog.core.units import MIB, format_size

STDIN = "-"
MAX_BYTES = 128 * MIB
LINES_BETWEEN_REPORTS = 20_000

# Lets whoever reads a long file tell the command how far it is.
on_progress: ContextVar[Callable[[int, int], None]] = ContextVar("on_progress", default=lambda *_: None)

_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or a workbook: unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
    rb"PAR1": "a Parquet file: save it as CSV",
    rb"BZh9": "compressed with bzip2: pipe it in with bzcat",
    rb"\xfd7zXZ": "compressed with xz: pipe it in with xzcat",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd: pipe it in with zstdcat",
    rb"(?s).{257}ustar": "a tar archive: unpack it",
    rb"(?s)(?=.{0,99}[\x01-\x08]{3})": "not a text file",
}
# Colours, padding, byte-order marks inside joined files, and the fences of a paste from Markdown.
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00\x1a\ufeff\u200b]|```\w*[ \t]*$", re.MULTILINE)


def read_bytes(path: str, limit: int = MAX_BYTES) -> bytes:
    try:
        with sys.stdin.buffer if path == STDIN else Path(path).open("rb") as file:
            content = _bounded(file, limit)
        is_packed = content.startswith(b"\x1f\x8b")
        return _bounded(gzip.GzipFile(fileobj=io.BytesIO(content)), limit) if is_packed else content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"cannot read it: the gzip data is damaged or cut short ({error})") from None
    except IsADirectoryError:
        raise UserError("this is a folder; name the files in it") from None
    except OSError as error:
        raise UserError(f"cannot read it: {error.strerror}") from None


def plain_text(content: bytes) -> str:
    """The text with Unix line ends, and without what terminals and editors add."""
    for magic, what in _NOT_TEXT.items():
        if re.match(magic, content):
            raise UserError(f"this is {what}")
    return _NOISE.sub("", decode(content).replace("\r\n", "\n").replace("\r", "\n"))


def each_line(text: str) -> Iterator[str]:
    total, report = text.count("\n"), on_progress.get()
    for number, line in enumerate(io.StringIO(text), 1):
        if not number % LINES_BETWEEN_REPORTS:
            report(number, total)
        yield line


def _bounded(stream: BinaryIO | gzip.GzipFile, limit: int) -> bytes:
    content = stream.read(limit + 1)
    if len(content) > limit:
        raise UserError(f"it is larger than {format_size(limit)}, the limit; split it or thin it out")
    return content
