"""What a gateway does to tasks: cancel, erase and list."""

from tokentee.errors import ApiError
from tokentee_core.errors import task_not_found
from tokentee_core.store.codec import reading, submitting
from tokentee_core.store.membership import Store
from tokentee_core.store.records import LatestTask, SizedTask
from tokentee_core.store.topics import topic_of

LISTED_AT_ONCE = 500


async def cancel(store: Store, tenant: str, task_id: str) -> None:
    _require_found(await store.partition_of(task_id).run_durably(submitting.cancel(tenant, task_id)))


async def erase(store: Store, tenant: str, task_id: str) -> None:
    _require_found(await store.partition_of(task_id).run_durably(submitting.erase(tenant, task_id)))


def _require_found(cancelled: int | None) -> None:
    if cancelled is None:
        raise task_not_found()


async def cancel_bubble(
    store: Store, tenant: str, channel: str, msg_id: str, *, by_token: bool = False
) -> list[SizedTask]:
    """Returns the bubble's tasks, by step."""
    settings, bubble = store.settings, topic_of(tenant, channel, msg_id)
    limits = {f"tenant:{tenant}": settings.max_early_cancels_per_tenant}
    if by_token:
        limits[topic_of(tenant, channel)] = settings.max_early_cancels_per_token
    remember_for = submitting.bubble_stays_stopped(settings)
    steps: dict[int, SizedTask] = {}
    cursor: bytes | None = b""
    while cursor is not None:
        call = submitting.cancel_bubble(bubble, cursor, remember_for, limits)
        page = await store.partition_of(bubble).run_durably(call)
        if page is None:
            message = "Too many cancels named a msgId that has no task (max_early_cancels_per_tenant or _per_token)."
            raise ApiError(429, "too_many_cancels", message, 60)
        steps |= page.steps
        cursor = page.cursor
    return [steps[step] for step in sorted(steps)]


async def list_channel(
    store: Store,
    tenant: str,
    channel: str,
    after: str = "",
    count: int = 100,
    *,
    unfinished: bool = False,
    newest_first: bool = False,
) -> list[SizedTask]:
    topic = topic_of(tenant, channel)
    return await store.partition_of(topic).run(reading.list_channel(topic, after, count, unfinished, newest_first))


async def unfinished_in_channel(store: Store, tenant: str, channel: str) -> list[str]:
    """Returns taskIds, oldest first."""
    found: list[str] = []
    while True:
        page = await list_channel(store, tenant, channel, found[-1] if found else "", LISTED_AT_ONCE, unfinished=True)
        found += (task.task_id for task in page)
        if len(page) < LISTED_AT_ONCE:
            return found


async def latest_in_channel(store: Store, tenant: str, channel: str) -> tuple[int, list[LatestTask]]:
    """Returns the time as an event id, and the latest tasks and unfinished tasks, newest first."""
    topic = topic_of(tenant, channel)
    return await store.partition_of(topic).run(reading.list_latest(topic))


async def mark_delivered(store: Store, task_id: str) -> None:
    await store.partition_of(task_id).run(reading.mark_delivered(task_id))


async def is_in_channel(store: Store, tenant: str, channel: str, task_id: str) -> bool:
    return await store.partition_of(task_id).run(reading.channel_of(task_id)) == topic_of(tenant, channel)
