"""Who is asking, and what they may do."""

import hashlib
import re
import time
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from starlette.requests import Request

from tokentee.errors import ApiError, SettingsError, task_not_found
from tokentee.monitoring import bearer_of
from tokentee.settings import KEYLESS_TENANT, NAME, Settings
from tokentee.store.partitions import Store
from tokentee.store.tasks import is_in_channel
from tokentee.tokens import FOR_EVER, Claims, InvalidToken, Scope, sign, verify

TOKENS_REMEMBERED = 4096
_KEY = re.compile(r"[!-~]{32,}")
_PREFIX = re.compile(r"(/[A-Za-z0-9._~%-]+)+")
_READ: frozenset[Scope] = frozenset(["read"])


def _forbidden(message: str) -> ApiError:
    return ApiError(403, "forbidden", message)


@dataclass(frozen=True, slots=True)
class Access:
    """An API key, or the keyless default, may do anything within its tenant. A token may do what it says."""

    tenant: str
    store: Store
    key: str | None = field(default=None, repr=False)
    """The key that was shown, or that signed the token. What it signs in turn ends when it is withdrawn."""
    token: str | None = field(default=None, repr=False)
    claims: Claims | None = None

    @property
    def expires(self) -> float | None:
        return self.claims.exp if self.claims and self.claims.exp < FOR_EVER else None

    @property
    def channel(self) -> str | None:
        """The one channel that a token is for."""
        return self.claims.channel if self.claims else None

    @property
    def overrides(self) -> dict[str, Any]:
        return (self.claims and self.claims.overrides) or {}

    @property
    def upstreams(self) -> list[str] | None:
        """Those that it may submit to, or None for any."""
        if self.claims is None:
            return None
        return ["default"] if self.claims.upstreams is None else self.claims.upstreams

    def may(self, scope: Scope) -> bool:
        return self.claims is None or scope in self.claims.scopes

    def require_key(self) -> None:
        if self.claims:
            raise _forbidden("This call needs an API key, not a token.")

    def require_scope(self, scope: Scope) -> None:
        if not self.may(scope):
            raise _forbidden(f"This call needs a token with the {scope} scope.")

    def require_channel(self, scope: Scope, channel: str | None) -> None:
        """Refuses a token that lacks the scope or is not for this channel."""
        self.require_scope(scope)
        if self.claims and not (channel and channel == self.claims.channel):
            raise _forbidden("This token is not for this channel." if channel else "Name the token's channel.")

    async def require_task(self, scope: Scope, task_id: str) -> None:
        """Refuses a token that lacks the scope or is neither for this task nor for its channel."""
        self.require_scope(scope)
        if self.claims is None or self.claims.task_id == task_id:
            return
        if not self.claims.channel:
            raise _forbidden("This token is for another task.")
        if not await is_in_channel(self.store, self.tenant, self.claims.channel, task_id):
            raise task_not_found()


def _keys_by_tenant(entries: list[str]) -> dict[str, list[str]]:
    tenants: dict[str, str] = {}
    for number, entry in enumerate(entries, 1):
        where = f"Invalid entry {number} of api_keys (TOKENTEE_API_KEYS)"
        tenant, colon, key = entry.partition(":")
        if not colon or not NAME.fullmatch(tenant):
            raise SettingsError(f"{where}: write it as tenant:key. `tokentee key TENANT` makes one.")
        if not _KEY.fullmatch(key):
            raise SettingsError(f"{where}: a key is 32 or more visible ASCII characters. `tokentee key` makes one.")
        if tenants.setdefault(key, tenant) != tenant:
            raise SettingsError(f"{where}: another tenant has the same key. `tokentee key` makes a new one.")
    return {tenant: [key for key in tenants if tenants[key] == tenant] for tenant in tenants.values()}


def _digest(key: str) -> bytes:
    """Keys are looked up by digest, so that the time a look-up takes says nothing about them."""
    return hashlib.sha256(key.encode()).digest()


def prefix_of(request: Request) -> str:
    """What stands before /v1 for this caller. Anyone may send the header, but it changes only their own reply."""
    stripped = request.headers.get("x-forwarded-prefix", "").rstrip("/")
    return (stripped if _PREFIX.fullmatch(stripped) else "") + quote(request.scope.get("root_path", ""))


class Gate:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._store = store
        self._keys = _keys_by_tenant(settings.api_keys)
        self._keyless = None if self._keys else Access(KEYLESS_TENANT, store)
        self._of_key = {_digest(key): Access(tenant, store, key) for tenant, keys in self._keys.items() for key in keys}
        self._of_token = lru_cache(TOKENS_REMEMBERED)(self._verify)

    def admit(self, request: Request) -> Access:
        if self._keyless:
            return self._keyless
        bearer = bearer_of(request.headers.get("authorization", ""))
        if bearer and (access := self._of_key.get(_digest(bearer))):
            return access
        token = bearer or request.query_params.get("token")
        if not token:
            message = "Send an API key or a token as `Authorization: Bearer ...`, or a token as `?token=`."
            raise ApiError(401, "unauthorized", message)
        try:
            access, claims = self._of_token(token)
        except InvalidToken as error:
            reason = error if bearer or token.count(".") == 2 else "?token= takes a token, never an API key"
            raise ApiError(401, "unauthorized", f"The credential was refused. {reason}.") from None
        now = time.time()
        if now >= claims.exp:
            raise ApiError(401, "token_expired", "The token has expired. Get a new one.")
        if now < claims.nbf:
            raise ApiError(401, "unauthorized", "The token is not valid yet (nbf). Check the clocks.")
        return access

    def _verify(self, token: str) -> tuple[Access, Claims]:
        claims, key = verify(token, self._keys)
        return Access(claims.iss, self._store, key, token, claims), claims

    def events_url(self, request: Request, access: Access, task_id: str) -> str:
        path = f"{prefix_of(request)}/v1/tasks/{task_id}/events"
        if access.key is None or not access.may("read"):
            return path
        claims = Claims(iss=access.tenant, exp=access.expires or FOR_EVER, scopes=_READ, task_id=task_id)
        return f"{path}?token={sign(access.key, claims)}"
