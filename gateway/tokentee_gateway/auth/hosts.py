"""The forms in which headers name a host."""

import re

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]{1,5})?")
ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://(?P<host>{_HOST.pattern})")


def name_of(host: str) -> str:
    """Drops the port. Returns nothing for text that is no host."""
    match = _HOST.fullmatch(host.lower())
    return match["v6"] or match["name"] if match else ""
