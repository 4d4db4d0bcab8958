"""Puts each Lua script together with the files of the library that it uses."""

import hashlib
import re
from importlib.resources import files

_FOLDER = files("tokentee_core.store") / "lua"
_SHARED_IN_ORDER = (
    *("base", "clock", "notice", "route", "bytes", "log", "reply", "updates", "index", "queue", "turn", "outbox"),
    *("storage", "usage", "ending", "guard"),
)
# Redis defines a script's functions anew for each call, so a script leaves out the other files unless it names them.
_NEEDS = re.compile(r"^-- Needs:(.*)", re.MULTILINE)
_END = "end\nlocal result = main()\ncommit()\nreturn {faults, aborted, has_urgent_updates, result or false}\n"
_LIBRARY = {file.name.removesuffix(".lua"): file.read_text() for file in (_FOLDER / "lib").iterdir()}


def _with_library(script: str) -> str:
    names = *_SHARED_IN_ORDER, *" ".join(_NEEDS.findall(script)).split()
    return f"{''.join(_LIBRARY[name] for name in names)}local function main()\n{script}{_END}"


SOURCES = {
    file.name.removesuffix(".lua"): _with_library(file.read_text())
    for file in _FOLDER.iterdir()
    if file.name.endswith(".lua")
}
DIGESTS = {name: hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest() for name, source in SOURCES.items()}
