"""Tells a tenant's backend that a task has finished, signed by the Standard Webhooks scheme."""

import asyncio
import base64
import os
from datetime import UTC, datetime
from functools import partial

import aiohttp
import standardwebhooks
from msgspec import to_builtins
from yarl import URL

from tokentee.message import Message, Task
from tokentee_core.config.settings import Webhook
from tokentee_core.entries import to_json
from tokentee_core.errors import SettingsError
from tokentee_core.store.codec.dispatching import decode_deleted_task, webhook_destination
from tokentee_core.store.membership import Store
from tokentee_core.store.records import OutboxItem
from tokentee_core.store.transcripts import describe_task, read_task
from tokentee_workers import metrics
from tokentee_workers.outbox.dispatcher import DeliveryFailed, Destination

TIMEOUT = 10
BACKOFF = (1, 2, 5, 15, 30, 60, 120, 300, 600, 1800, *[3600] * 20)
"""These add up to about 21 hours, since Redis keeps an item of the outbox for 24."""
SHORTEST_SECRET = 24
"""In bytes, as the scheme asks."""


def webhook_session() -> aiohttp.ClientSession:
    # aiohttp's defaults would cap the calls at 100, and share cookies between tenants.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Content-Type": "application/json", "User-Agent": "tokentee"},
    )


def webhook_destinations(store: Store, session: aiohttp.ClientSession) -> dict[str, Destination]:
    destinations = {}
    for tenant, webhook in store.settings.webhooks.items():
        where = f"[webhooks.{tenant}]" + (" (or TOKENTEE_WEBHOOK_*)" if tenant == "default" else "")
        deliver = partial(_deliver, store, session, tenant, _url_of(webhook, where), _signer_of(webhook, where))
        destinations[webhook_destination(tenant)] = Destination(deliver, BACKOFF)
    return destinations


def _url_of(webhook: Webhook, where: str) -> URL:
    try:
        url = URL(webhook.url)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SettingsError(f"Invalid url in {where}: write it like https://app.example.com/hooks/tokentee.")
    return url


def _signer_of(webhook: Webhook, where: str) -> standardwebhooks.Webhook:
    secret = os.environ.get(webhook.secret_env) if webhook.secret_env else webhook.secret
    if not secret or (webhook.secret and webhook.secret_env):
        raise SettingsError(
            f"{where} needs either secret, or secret_env naming a variable that is set. "
            "`tokentee key --webhook` makes a secret."
        )
    encoded = secret.removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < SHORTEST_SECRET:
        raise SettingsError(
            f"Invalid secret in {where}: it must be whsec_ and the base64 of {SHORTEST_SECRET} bytes or more. "
            "`tokentee key --webhook` makes one."
        )
    return standardwebhooks.Webhook(key)


def _deleted(item: OutboxItem) -> Task:
    task, message = decode_deleted_task(item.payload), Message()
    message.step = task.about.step
    return describe_task(item.id, task.about, message, task.done, task.attempt, task.created, task.ended)


async def _deliver(
    store: Store,
    session: aiohttp.ClientSession,
    tenant: str,
    url: URL,
    signer: standardwebhooks.Webhook,
    item: OutboxItem,
) -> None:
    task = _deleted(item) if item.payload else await read_task(store, tenant, item.id)
    if task is None:
        metrics.WEBHOOKS.labels(tenant, "expired").inc()
        return
    task.events_url = f"/v1/tasks/{task.task_id}/events"
    body, now = to_json(to_builtins(task) | {"deleted": True} if item.payload else task), datetime.now(UTC)
    headers = {
        "webhook-id": task.task_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer.sign(task.task_id, now, body.decode()),
    }
    try:
        async with (
            asyncio.timeout(TIMEOUT),
            session.post(url, data=body, headers=headers, allow_redirects=False) as reply,
        ):
            cause = None if 200 <= reply.status < 300 else f"status {reply.status}"
    except (aiohttp.ClientError, OSError) as error:
        cause = type(error).__name__  # Its text may hold the URL, which may hold a password.
    metrics.WEBHOOKS.labels(tenant, "failed" if cause else "delivered").inc()
    if cause:
        raise DeliveryFailed(taskId=task.task_id, msgId=task.msg_id, cause=cause)
