"""Tokens: JWTs signed HS256 with one of a tenant's API keys."""

import math
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import jwt
import msgspec
from msgspec import Struct

from tokentee.usage import Limits

Scope = Literal["read", "cancel", "submit", "publish"]

FOR_EVER = 2**32 - 1
"""The latest `exp`. A token for one task is useless once that task is gone, since taskIds are never reused."""
LONGEST_TOKEN = 6000
"""Proxies commonly refuse a header or a URL of 8 KiB."""
AUDIENCE = "tokentee"

_NOT_OURS = "It is not an API key of this gateway, nor a JWT signed HS256 with a key of the tenant in its iss"
# A gateway caches what it has verified, so it checks the times itself at each use. The other claims may hold anything.
_UNCHECKED: Any = {f"verify_{claim}": False for claim in ("exp", "nbf", "iat", "sub", "jti")}


class Claims(Struct, rename="camel", omit_defaults=True, frozen=True, kw_only=True):
    iss: str
    exp: float
    scopes: frozenset[Scope]
    channel: str | None = None
    task_id: str | None = None
    upstreams: list[str] | None = None
    overrides: dict[str, Any] | None = None
    system: str | None = None
    limits: Limits | None = None
    nbf: float = 0
    jti: Any = None
    sub: Any = None

    @property
    def user(self) -> str | None:
        """Backends also give a user's number."""
        return str(self.sub) or None if type(self.sub) in (str, int) else None

    def __post_init__(self) -> None:
        if bool(self.channel) == bool(self.task_id):
            raise ValueError("A token is for either a channel or a taskId")
        if not self.scopes:
            raise ValueError("scopes must hold at least one of read, cancel, submit and publish")
        if "submit" in self.scopes and not self.channel:
            raise ValueError("The submit scope needs a channel")
        if self.exp > FOR_EVER:
            raise ValueError("exp is too far ahead: it counts seconds, not milliseconds")


class InvalidToken(ValueError):
    """Its message never quotes the token."""


def _secret(api_key: str) -> jwt.Key:
    return jwt.Key.load(api_key, "HS256")


def sign(api_key: str, claims: Claims) -> str:
    return jwt.api_jws.encode(msgspec.json.encode(claims), _secret(api_key), "HS256")


def verify(token: str, keys: Mapping[str, Sequence[str]]) -> tuple[Claims, str]:
    """`keys` are by tenant. Returns the claims and the key that signed them. The caller checks `exp` and `nbf`."""
    if len(token) > LONGEST_TOKEN:
        raise InvalidToken(f"It is longer than {LONGEST_TOKEN} characters")
    try:
        unverified = jwt.decode(token, options={"verify_signature": False})
    except jwt.PyJWTError, ValueError, RecursionError:
        raise InvalidToken(_NOT_OURS) from None
    tenant, audience = unverified.get("iss"), AUDIENCE if unverified.get("aud") else None
    for key in keys.get(tenant, ()) if isinstance(tenant, str) else ():
        try:
            claims = jwt.decode(token, _secret(key), ["HS256"], _UNCHECKED, audience=audience)
            return msgspec.convert(claims, Claims), key
        except jwt.InvalidAudienceError:
            raise InvalidToken(f'Its aud names another service. Leave aud out, or make it "{AUDIENCE}"') from None
        except msgspec.ValidationError as error:
            raise InvalidToken(f"Its claims are wrong: {error}") from None
        except jwt.PyJWTError:
            continue
    raise InvalidToken(_NOT_OURS)


def expiry_after(ttl: float) -> int:
    return math.ceil(time.time() + ttl)


def mint_until(api_key: str, tenant: str, expires: int, given: Mapping[str, Any]) -> str:
    """`given` has the other claims, as JSON names them."""
    # Limits count by token, so two with the same claims must differ.
    fields = {**given, "iss": tenant, "exp": expires, "jti": secrets.token_urlsafe(6)}
    try:
        claims = msgspec.convert(fields, Claims)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    token = sign(api_key, msgspec.structs.replace(claims, exp=expires))  # Some JWT libraries want a whole number.
    if len(token) > LONGEST_TOKEN:
        raise ValueError(f"The token would pass {LONGEST_TOKEN} characters. Put long texts in the upstream's table")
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
    sub: str | None = None,
    system: str | None = None,
    limits: Limits | None = None,
) -> str:
    """Makes a token for one channel or one task, with no call to the gateway. Raises ValueError for bad claims.

    `scopes` are out of `read`, `cancel`, `submit` and `publish`. A submit may use only `upstreams`, or without them
    only the one named `default`, and `overrides` and the prompt `system` are forced onto its request. `sub` names the
    end user, and `limits` replace the gateway's for that user. Whoever holds the token can read its claims.
    """
    if isinstance(scopes, str) or isinstance(upstreams, str):
        raise ValueError('scopes and upstreams are lists, such as ["read"]')
    claims = {
        "scopes": list(scopes),
        "channel": channel,
        "taskId": task_id,
        "upstreams": None if upstreams is None else list(upstreams),
        "overrides": None if overrides is None else dict(overrides),
        "sub": sub,
        "system": system,
        "limits": msgspec.to_builtins(limits),
    }
    return mint_until(api_key, tenant, expiry_after(ttl), claims)
