"""Puts each Lua script together with the library that they share."""

import hashlib
from importlib.resources import files

_FOLDER = files("tokentee_core.store") / "lua"
_LIBRARY_IN_ORDER = (
    *("base", "clock", "notice", "route", "bytes", "log", "reply", "queue", "outbox", "storage", "usage"),
    *("ending", "guard", "entries", "publisher", "topic", "slice", "sweep"),
)
_LIBRARY = "".join((_FOLDER / "lib" / f"{name}.lua").read_text() for name in _LIBRARY_IN_ORDER)
_END = "end\nlocal result = main()\ncommit()\nreturn {faults, billed, result or false}\n"

SOURCES = {
    file.name.removesuffix(".lua"): f"{_LIBRARY}local function main()\n{file.read_text()}{_END}"
    for file in _FOLDER.iterdir()
    if file.name.endswith(".lua")
}
DIGESTS = {name: hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest() for name, source in SOURCES.items()}
