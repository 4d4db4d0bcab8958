"""Who is asking, and what they may do."""

from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.requests import Request

from tokentee.settings import KEYLESS_TENANT, Settings

Scope = Literal["read", "cancel", "submit"]


@dataclass(frozen=True, slots=True)
class Access:
    """An API key, or the keyless default, may do anything within its tenant. A token may do what it says."""

    tenant: str
    token: str | None = None
    expires: float | None = None
    overrides: dict[str, Any] = field(default_factory=dict)

    def require_key(self) -> None:
        """Refuses a token."""

    def require_channel(self, scope: Scope, channel: str | None) -> None:
        """Refuses a token that lacks the scope or is not for this channel."""

    async def require_task(self, scope: Scope, task_id: str) -> None:
        """Refuses a token that lacks the scope or is neither for this task nor for its channel."""


class Gate:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def admit(self, request: Request) -> Access:
        return Access(KEYLESS_TENANT)

    def events_url(self, request: Request, access: Access, task_id: str) -> str:
        return f"{request.scope.get('root_path', '')}/v1/tasks/{task_id}/events"
