"""/v1/tasks"""

import logging

from starlette.responses import Response
from starlette.types import ASGIApp

from tokentee.events import Done, Queued
from tokentee.message import Message
from tokentee.store import tasks
from tokentee.store.reading import describe_task, require_task
from tokentee_gateway.http import Call, Endpoint, json_response
from tokentee_gateway.routes.streams import cursor_of, format_of, open_stream, wants_stream
from tokentee_gateway.submitting import NewTask, submit

log = logging.getLogger(__name__)


async def create(call: Call) -> ASGIApp:
    # What would refuse the stream is checked first, so that a refusal leaves no task behind.
    format = format_of(call)
    cursor_of(call, format)
    call.access.require_scope("submit")
    new, receipt = await submit(call, await call.body(NewTask), will_read=wants_stream(call))
    headers = {"x-task-id": receipt.task_id}
    if wants_stream(call):
        return open_stream(call, receipt.task_id, format, headers)
    if receipt.is_queued:
        message = Message()
        message.apply(Queued(new.step, new.metadata))
        about = tasks.About(new.msg_id or receipt.task_id, new.step, new.channel, new.upstream)
        task = describe_task(receipt.task_id, about, message, Done("queued"), 0, receipt.created, 0)
    else:
        task = await require_task(call.store, call.access.tenant, receipt.task_id)
    return json_response(call.shown(task), 202 if receipt.is_new else 200, headers)


async def get(call: Call) -> ASGIApp:
    await call.access.require_task("read", call.task_id())
    return json_response(call.shown(await require_task(call.store, call.access.tenant, call.task_id(), watching=True)))


async def events(call: Call) -> ASGIApp:
    await call.access.require_task("read", call.task_id())
    return open_stream(call, call.task_id(), format_of(call))


async def cancel(call: Call) -> ASGIApp:
    await call.access.require_task("cancel", call.task_id())
    await tasks.cancel(call.store, call.access.tenant, call.task_id())
    task = await require_task(call.store, call.access.tenant, call.task_id())
    fields = {"taskId": task.task_id, "msgId": task.msg_id, "tenant": call.access.tenant}
    log.debug("cancel requested", extra={"fields": fields})
    return json_response(call.shown(task))


async def delete(call: Call) -> ASGIApp:
    call.access.require_key()
    await tasks.cancel(call.store, call.access.tenant, call.task_id(), erase=True)
    return Response(status_code=204)


ENDPOINTS: list[Endpoint] = [
    ("GET", "/v1/tasks/{taskId}/events", events),
    ("POST", "/v1/tasks", create),
    ("GET", "/v1/tasks/{taskId}", get),
    ("DELETE", "/v1/tasks/{taskId}", delete),
    ("POST", "/v1/tasks/{taskId}/cancel", cancel),
]
