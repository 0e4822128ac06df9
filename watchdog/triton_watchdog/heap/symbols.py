"""Function names as people say them, and which frames say nothing about a leak."""

import re

from triton_watchdog.core.findings import Frame

_RUST_ESCAPES = {"$LT$": "<", "$GT$": ">", "$u20$": " ", "$RF$": "", "$C$": ",", "..": "::"}
_RUNTIMES = re.compile(
    r"(libc|libstdc\+\+|libc\+\+\w*|libgcc_s|libpthread|ld-linux[\w-]*|libtcmalloc\w*|libjemalloc)[.-]"
)
_WRAPPERS = re.compile(
    r"^(std|__gnu_cxx|alloc|core|hashbrown|absl|__rustc)::|^operator new|^__(rust|rdl)_"
    r"|(?i:(m|c|z|re)alloc\d*(_\w+)?)$|(^|::)([Aa]lloc|[Aa]llocate|alloc_cpu)$|strn?dup$"
)
_PYTHON = re.compile(r"libpython\d|python[\d.]*$")


def plain_name(symbol: str) -> str:
    """Without its arguments, template arguments and return type. The sampler has demangled it, and may have cut it."""
    name = re.sub(
        r"::h[0-9a-f]{16}.*|\(anonymous namespace\)::|\[abi:\w+\]| \[clone .*|::_\$u7b\$.*", "", symbol
    )
    if "$" in name:
        for escape, character in _RUST_ESCAPES.items():
            name = name.replace(escape, character)
    if implementation := re.match(r"_?<([\w:]+).*>(::\w+)$", name):  # Rust's `<Type as Trait>::method`
        return implementation[1] + implementation[2]
    count = 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    name = re.split(r"[(<.]", name)[0].strip()
    return name if name.startswith("operator ") else name.rpartition(" ")[2]


def is_plumbing(frame: Frame) -> bool:
    return bool(_RUNTIMES.match(frame.library) or _WRAPPERS.search(frame.function or ""))


def is_interpreter(frame: Frame) -> bool:
    return bool(_PYTHON.match(frame.library))
