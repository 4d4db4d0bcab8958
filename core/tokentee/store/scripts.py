"""Loads the Lua scripts."""

import hashlib
from importlib.resources import files

_FOLDER = files(__package__) / "lua"
_LIBRARY = "".join(
    (_FOLDER / "lib" / f"{name}.lua").read_text() for name in ("base", "log", "watch", "queue", "ending")
)

SOURCES = {
    file.name.removesuffix(".lua"): (
        f"{_LIBRARY}local function main()\n{file.read_text()}end\nlocal result = main()\ncommit()\nreturn result\n"
    )
    for file in _FOLDER.iterdir()
    if file.name.endswith(".lua")
}
DIGESTS = {name: hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest() for name, source in SOURCES.items()}
