"""The settings of one upstream."""

import hashlib
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
SEGMENT = re.compile(r"(?!\.+\Z)[A-Za-z0-9._:@~-]{1,256}")
"""What a client or an upstream may put into a URL's path."""
_LOGIN_OR_QUERY = re.compile(r"(?<=//)[^/]*@|\?.*")


class Upstream(Struct, forbid_unknown_fields=True, kw_only=True):
    """Only types are checked here. Workers check the rest, since a gateway may have none of it."""

    name: str = "default"
    """The name of its table, which is not a setting itself."""
    url: str = ""
    kind: str = "openai"
    """The name of a module in tokentee_workers.providers."""

    key: str | None = None
    key_env: str | None = None
    key_file: str | None = None
    key_header: str | None = None
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    proxy: str | None = None
    ca_file: str | None = None

    defaults: dict[str, Any] = {}
    overrides: dict[str, Any] = {}
    system: str | None = None

    concurrency: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    connect_timeout: Seconds = 10
    silence_timeout: Seconds = 900
    task_timeout: Seconds = 86400
    retries: Annotated[int, Meta(ge=0, le=20)] = 3
    restart: bool | None = None
    """If it is not set, the kind decides."""
    fallback: list[str] = []
    continuation: Literal["prefill", "continue_final_message", "prefix", "partial"] | None = None
    urls_may_differ: bool = False

    options: dict[str, Any] = {}
    """The settings in its table that only one kind has. That kind's module declares them."""

    @property
    def fingerprint(self) -> str:
        """It leaves out the URL's user, password and query, which may hold a key and change with it."""
        place = _LOGIN_OR_QUERY.sub("", self.url.strip()).rstrip("/")
        return "" if self.urls_may_differ else hashlib.sha256(f"{self.kind} {place}".encode()).hexdigest()[:16]

    def where(self, setting: str) -> str:
        """Names one of its settings, for a message."""
        variable = f" (or TOKENTEE_UPSTREAM_{setting.upper()})" if self.name == "default" else ""
        return f"{setting} in [upstreams.{self.name}]{variable}"
