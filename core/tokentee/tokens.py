"""Tokens: JWTs signed HS256 with one of a tenant's API keys.

One is signed for every task shown and checked for every stream opened, so this does without a general JWT library,
which takes several times as long. The tests check it against one.
"""

import base64
import hmac
import math
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

Scope = Literal["read", "cancel", "submit"]

FOR_EVER = 2**32 - 1
"""The latest `exp`. A token for one task is useless once that task is gone, since taskIds are never reused."""
LONGEST_TOKEN = 6000
"""Proxies commonly refuse a header or a URL of 8 KiB."""


class Claims(Struct, rename="camel", omit_defaults=True, frozen=True, kw_only=True):
    iss: str
    exp: float
    scopes: frozenset[Scope]
    channel: str | None = None
    task_id: str | None = None
    upstreams: list[str] | None = None
    overrides: dict[str, Any] | None = None
    nbf: float = 0
    jti: Any = None

    def __post_init__(self) -> None:
        if bool(self.channel) == bool(self.task_id):
            raise ValueError("A token is for either a channel or a taskId")
        if not self.scopes:
            raise ValueError("scopes must hold at least one of read, cancel and submit")
        if "submit" in self.scopes and not self.channel:
            raise ValueError("The submit scope needs a channel")
        if self.exp > FOR_EVER:
            raise ValueError("exp is too far ahead: it counts seconds, not milliseconds")


class InvalidToken(ValueError):
    """Its message never quotes the token."""


class _Header(Struct):
    alg: Literal["HS256"]


class _Issuer(Struct):
    iss: str


def _encode(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _decode(part: bytes) -> bytes:
    return base64.urlsafe_b64decode(part + b"==")


def _signature(key: str, signed: bytes) -> bytes:
    return _encode(hmac.digest(key.encode(), signed, "sha256"))


_HEADER = _encode(b'{"alg":"HS256","typ":"JWT"}')
_NOT_OURS = "It is not an API key of this gateway, nor a JWT signed HS256 with a key of the tenant in its iss"


def sign(api_key: str, claims: Claims) -> str:
    signed = b"%b.%b" % (_HEADER, _encode(msgspec.json.encode(claims)))
    return (b"%b.%b" % (signed, _signature(api_key, signed))).decode()


def verify(token: str, keys: Mapping[str, Sequence[str]]) -> tuple[Claims, str]:
    """`keys` are by tenant. Returns the claims and the key that signed them. The caller checks `exp` and `nbf`."""
    if len(token) > LONGEST_TOKEN:
        raise InvalidToken(f"It is longer than {LONGEST_TOKEN} characters")
    try:
        header, payload, signature = token.encode().split(b".")
        if header != _HEADER:
            msgspec.json.decode(_decode(header), type=_Header)
        claims = _decode(payload)
        tenant = msgspec.json.decode(claims, type=_Issuer).iss
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise InvalidToken(_NOT_OURS) from None
    for key in keys.get(tenant, ()):
        if hmac.compare_digest(signature, _signature(key, b"%b.%b" % (header, payload))):
            try:
                return msgspec.json.decode(claims, type=Claims), key
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise InvalidToken(f"Its claims are wrong: {error}") from None
    raise InvalidToken(_NOT_OURS)


def expiry_after(ttl: float) -> int:
    return math.ceil(time.time() + ttl)


def mint_until(
    api_key: str,
    tenant: str,
    expires: int,
    channel: str | None,
    task_id: str | None,
    scopes: Iterable[str],
    upstreams: Iterable[str] | None,
    overrides: Mapping[str, Any] | None,
) -> str:
    if isinstance(scopes, str) or isinstance(upstreams, str):
        raise ValueError('scopes and upstreams are lists, such as ["read"]')
    fields = {
        "iss": tenant,
        "exp": expires,
        "scopes": list(scopes),
        "channel": channel,
        "taskId": task_id,
        "upstreams": None if upstreams is None else list(upstreams),
        "overrides": None if overrides is None else dict(overrides),
        "jti": secrets.token_urlsafe(6),  # Limits count by token, so two with the same claims must differ.
    }
    try:
        claims = msgspec.convert(fields, Claims)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    token = sign(api_key, msgspec.structs.replace(claims, exp=expires))  # Some JWT libraries want a whole number.
    if len(token) > LONGEST_TOKEN:
        raise ValueError(f"The token would pass {LONGEST_TOKEN} characters. Put long overrides in the upstream's own")
    return token


def mint_token(
    api_key: str,
    tenant: str,
    *,
    channel: str | None = None,
    task_id: str | None = None,
    scopes: Iterable[str],
    ttl: float = 3600,
    upstreams: Iterable[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> str:
    """Makes a token for one channel or one task, with no call to the gateway. Raises ValueError for bad claims.

    `scopes` are out of `read`, `cancel` and `submit`. A submit may use only `upstreams`, or without them only the
    one named `default`, and `overrides` are forced onto its request. Whoever holds the token can read its claims.
    """
    return mint_until(api_key, tenant, expiry_after(ttl), channel, task_id, scopes, upstreams, overrides)
