"""Puts each Lua script together with the files of the library that it uses."""

import hashlib
import re
from importlib.resources import files

_FOLDER = files("tokentee_core.store") / "lua"
_ALWAYS = ("base", "clock", "notice", "updates")
_FOR_TASKS = (
    "route",
    "bytes",
    "log",
    "reply",
    "index",
    "queue",
    "turn",
    "outbox",
    "storage",
    "usage",
    "ending",
    "guard",
)
# Redis defines a script's functions anew for each call, so a script's header names the further files that it needs.
# With "Only", it leaves out those for tasks too.
_NEEDS = re.compile(r"^-- (Needs|Only):(.*)", re.MULTILINE)
_END = "end\nlocal result = main()\ncommit()\nreturn {faults, aborted, has_urgent_updates, result or false}\n"
_LIBRARY = {file.name.removesuffix(".lua"): file.read_text() for file in (_FOLDER / "lib").iterdir()}


def _with_library(script: str) -> str:
    how, named = found.groups() if (found := _NEEDS.search(script)) else ("Needs", "")
    names = dict.fromkeys([*_ALWAYS, *(_FOR_TASKS if how == "Needs" else ()), *named.split()])
    return f"{''.join(_LIBRARY[name] for name in names)}local function main()\n{script}{_END}"


SOURCES = {
    file.name.removesuffix(".lua"): _with_library(file.read_text())
    for file in _FOLDER.iterdir()
    if file.name.endswith(".lua")
}
DIGESTS = {name: hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest() for name, source in SOURCES.items()}
