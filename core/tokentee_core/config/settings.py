"""Every setting, with its type and default. loading.py reads them."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tokentee_core.config.upstream import Seconds, Upstream

Count = Annotated[int, Meta(ge=1)]
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
"""The name of a tenant or an upstream."""
KEYLESS_TENANT = "default"
MIB = 1 << 20
MOST_USAGE_DAYS = 400
Allowance = Annotated[int, Meta(ge=1, le=10**12)]


class Webhook(Struct, forbid_unknown_fields=True):
    url: str
    secret: str | None = None
    secret_env: str | None = None


class Settings(Struct, forbid_unknown_fields=True, kw_only=True):
    """docs/configuration.md explains each."""

    redis_url: str | None = None
    redis_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.:/-]{1,64}$")] = "tokentee"
    data_dir: str = ".tokentee"
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    upstreams: dict[str, Upstream] = {}
    webhooks: dict[str, Webhook] = {}

    api_keys: list[str] = []
    no_auth: bool = False
    in_container: bool = False
    allowed_origins: list[str] = []
    allowed_hosts: list[str] = []
    metrics_key: str | None = None

    url: str = "http://127.0.0.1:8000"
    api_key: str | None = None

    worker_concurrency: Count = 1000
    max_attempts: Count = 3
    lease: Seconds = 6
    orphan_timeout: Seconds = 30
    queue_timeout: Seconds = 600
    drain_timeout: Seconds | None = None
    publisher_timeout: Annotated[float, Meta(ge=3, le=86400)] = 15

    heartbeat: Seconds = 15
    frozen_timeout: Seconds = 30
    body_timeout: Seconds = 30
    stock_cancel_if_unwatched_for: Annotated[float, Meta(ge=0, le=86400)] = 300

    log_retention: Seconds = 900
    task_retention: Seconds = 86400
    usage_retention: Annotated[float, Meta(ge=86400, le=MOST_USAGE_DAYS * 86400)] = MOST_USAGE_DAYS * 86400

    user_requests_per_minute: Allowance = 120
    user_tokens_per_day: Allowance | None = None
    tenant_requests_per_minute: Allowance | None = None
    tenant_tokens_per_day: Allowance | None = None

    max_body_bytes: Count = 32 * MIB
    max_event_bytes: Count = 64 * MIB
    max_answer_bytes: Count = 64 * MIB
    max_gateway_request_bytes: Count = 160 * MIB
    max_gateway_reply_bytes: Count = 128 * MIB
    max_worker_request_bytes: Count = 512 * MIB
    max_stored_bytes_per_tenant: Count | None = None
    max_stored_bytes_per_token: Count = 100 * MIB
    max_open_files: Count | None = None
    max_queue: Count = 200_000
    max_unfinished_per_tenant: Count = 50_000
    max_unfinished_per_token: Count = 100
    max_early_cancels_per_tenant: Count = 100_000
    max_early_cancels_per_token: Count = 1_000
    max_viewers_per_tenant: Count = 100_000
    max_viewers_per_token: Count = 20_000
