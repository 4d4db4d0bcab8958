"""What a caller may do."""

from dataclasses import dataclass, field
from typing import Any

from tokentee.errors import ApiError
from tokentee.tokens import FOR_EVER, Claims, Scope, sign
from tokentee.usage import Limits
from tokentee_core.budget import Account
from tokentee_core.config.overrides import system_prompt
from tokentee_core.errors import task_not_found
from tokentee_core.store.membership import Store
from tokentee_core.store.tasks import is_in_channel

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
    def account(self) -> Account:
        """Whose share of a budget it uses."""
        return (self.tenant, self.claims.channel or self.claims.task_id or "") if self.claims else (self.tenant,)

    @property
    def overrides(self) -> dict[str, Any]:
        return (self.claims and self.claims.overrides) or {}

    @property
    def system(self) -> str | None:
        return system_prompt(self.claims.system, self.overrides) if self.claims else None

    @property
    def limits(self) -> Limits:
        return (self.claims and self.claims.limits) or Limits()

    @property
    def upstreams(self) -> list[str] | None:
        """The upstreams that it may submit to, or None for any."""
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

    def require_upstream(self, upstream: str) -> None:
        if (allowed := self.upstreams) is not None and upstream not in allowed:
            raise _forbidden(f"This token may use only these upstreams: {allowed}.")

    def require_channel(self, scope: Scope, channel: str | None) -> None:
        """Refuses a token that lacks the scope or is not for this channel."""
        self.require_scope(scope)
        if self.claims and not (channel and channel == self.claims.channel):
            raise _forbidden("This token is not for this channel." if channel else "This token is for one task.")

    async def require_task(self, scope: Scope, task_id: str) -> None:
        """Refuses a token that lacks the scope or is neither for this task nor for its channel."""
        self.require_scope(scope)
        self.require_unless_for_channel(task_id)
        if self.channel and not await is_in_channel(self.store, self.tenant, self.channel, task_id):
            raise task_not_found()

    def require_unless_for_channel(self, task_id: str) -> None:
        """Refuses a token for another task. The caller checks the task's channel."""
        if self.claims and self.claims.task_id not in (None, "", task_id):
            raise _forbidden("This token is for another task.")

    def user(self, named: str | None) -> str | None:
        """A key may name any user. A token has its own."""
        if self.claims and named not in (None, self.claims.user):
            raise _forbidden("A token's user is its sub claim. Only an API key may name a user.")
        return self.claims.user if self.claims else named

    def read_token(self, task_id: str) -> str | None:
        """Returns a token for the task's eventsUrl, if one is needed and this caller may have it."""
        if self.key is None or not self.may("read"):
            return None
        return sign(self.key, Claims(iss=self.tenant, exp=self.expires or FOR_EVER, scopes=_READ, task_id=task_id))
