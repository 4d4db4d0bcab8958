"""What a chat page does besides asking: it asks whether it has missed an answer, and it stops its answers."""

from msgspec import Struct
from starlette.responses import Response
from starlette.types import ASGIApp

from tokentee_core.store import tasks
from tokentee_core.store.records import LatestTask
from tokentee_gateway.http.responses import json_response
from tokentee_gateway.routing.context import Context

MAY_BE_UNSEEN_FOR = 60_000_000
"""In microseconds. A page that reloads just as an answer ends may lose what the gateway has sent it."""


async def task_to_resume(context: Context, channel: str, upstream: str | None = None) -> str | None:
    """One stream holds one answer. Asking again gives the next, since those that are being watched come last."""
    now, latest = await tasks.latest_in_channel(context.store, context.access.tenant, channel)
    latest = [task for task in latest if upstream in (None, task.about.upstream)]
    last_steps: dict[str, LatestTask] = {}
    for task in latest:
        last_steps.setdefault(task.about.msg_id, task)
    missed = [task for task in last_steps.values() if not task.ended or _ended_unseen(task, latest[0])]
    if missed:
        return min(missed, key=lambda task: task.is_watched).task_id
    if latest and latest[0].status == "completed" and now - latest[0].ended < MAY_BE_UNSEEN_FOR:
        # A page that has got these calls has run them, and must not get them again.
        return None if (await context.read_task(latest[0].task_id)).tool_calls else latest[0].task_id
    return None


def _ended_unseen(task: LatestTask, newest: LatestTask) -> bool:
    """An answer that had ended before the user asked again is no longer waited for."""
    is_current = task is newest or (task.ended > newest.created and task.status != "cancelled")
    return is_current and not task.is_delivered


class Stop(Struct, rename="camel"):
    active_stream_id: str | None = None
    """A taskId."""


async def stop_chat(context: Context, channel: str) -> ASGIApp:
    """Cancels the chat's unfinished answers, and their next steps."""
    headers, store, tenant = context.request.headers, context.store, context.access.tenant
    context.access.require_channel("cancel", channel)
    has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
    wanted = (await context.body(Stop) if has_body else Stop()).active_stream_id
    _, latest = await tasks.latest_in_channel(store, tenant, channel)
    # An agent that is between two steps has no unfinished task, so its latest counts too.
    named = [task for task in latest if task.task_id == wanted]
    for task in named if wanted else [task for task in latest if not task.ended or task is latest[0]]:
        await tasks.cancel_bubble(store, tenant, channel, task.about.msg_id, by_token=bool(context.access.token))
    for task_id in await tasks.unfinished_in_channel(store, tenant, channel):
        if wanted in (None, task_id):
            await tasks.cancel(store, tenant, task_id)
    return json_response({"success": True})


def nothing_to_resume() -> ASGIApp:
    return Response(status_code=204, headers={"cache-control": "no-store"})
