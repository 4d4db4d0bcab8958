"""Guesses whose a request is before it has been parsed. Nothing is verified, so this may decide only its turn."""

import re
from base64 import urlsafe_b64decode
from contextlib import suppress

_CREDENTIAL = re.compile(rb"(?:[Bb]earer |-[Kk]ey: |[?&]token=)([^\s&]+)")
_ISSUER = re.compile(rb'"iss": ?"([^"]*)"')
_SEARCHED = 1 << 13


def claimed_tenant(request: bytes) -> bytes:
    """Returns a token's issuer, or an API key as it is."""
    if not (found := _CREDENTIAL.search(request, 0, _SEARCHED)):
        return b""
    if len(parts := found[1].split(b".")) == 3:
        with suppress(ValueError):
            if issuer := _ISSUER.search(urlsafe_b64decode(parts[1] + b"==")):
                return issuer[1]
    return found[1]
