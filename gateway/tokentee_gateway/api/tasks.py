"""/v1/tasks"""

from starlette.responses import Response
from starlette.types import ASGIApp

from tokentee.events import Done, Queued
from tokentee.message import Message, Task
from tokentee_core.store import tasks
from tokentee_core.store.records import About, Receipt, SubmitOutcome
from tokentee_core.store.transcripts import describe_task
from tokentee_gateway.api.formats import TASK_FORMATS, format_of, format_parameter
from tokentee_gateway.http.responses import json_response
from tokentee_gateway.routing.context import Context
from tokentee_gateway.routing.operation import EVENT_STREAMS, Operations, parameter
from tokentee_gateway.routing.streams import RESUME_PARAMETERS, cursor_of, open_stream
from tokentee_gateway.routing.submit import NewTask, submit

operations = Operations()


# Routes are tried in order, and this is the most frequent.
@operations.add(
    "GET",
    "/v1/tasks/{taskId}/events",
    "streamTask",
    "The task's events, up to `done`. 204 if the client already has that.",
    replies={200: None, 204: None},
    parameters=(*RESUME_PARAMETERS, format_parameter(TASK_FORMATS)),
    media_types=EVENT_STREAMS,
)
async def events(context: Context) -> ASGIApp:
    await context.access.require_task("read", context.task_id())
    return open_stream(context, context.task_id(), format_of(context, TASK_FORMATS))


@operations.add(
    "POST",
    "/v1/tasks",
    "submitTask",
    "Submit a task. 200 is a repeat, or its events if Accept asks for a stream.",
    replies={200: Task, 202: Task},
    body=NewTask,
    parameters=(format_parameter(TASK_FORMATS), parameter("header", "traceparent", "Passed on to the upstream.")),
    media_types=EVENT_STREAMS,
)
async def create(context: Context) -> ASGIApp:
    # What would refuse the stream is checked first, so that a refusal leaves no task behind.
    format = format_of(context, TASK_FORMATS)
    cursor_of(context, format)
    if not context.access.may("publish"):
        context.access.require_scope("submit")
    wants_stream = any(media_type in context.request.headers.get("accept", "") for media_type in EVENT_STREAMS)
    new = await context.body_to_submit(NewTask)
    receipt = await submit(context, new, will_read=wants_stream, can_resume=format.resumable)
    headers = {"x-task-id": receipt.task_id}
    if wants_stream:
        return open_stream(context, receipt.task_id, format, headers)
    if receipt.outcome is SubmitOutcome.CREATED:
        task = _as_created(new, receipt)
    else:
        task = await context.read_task(receipt.task_id)
    return json_response(context.shown(task), 202 if receipt.is_new else 200, headers)


def _as_created(new: NewTask, receipt: Receipt) -> Task:
    """A new task holds nothing but what was submitted, so it need not be read back."""
    message = Message()
    message.apply(Queued(new.step, new.metadata))
    about = About(new.msg_id or receipt.task_id, new.step, new.channel, new.upstream, new.user)
    state = Done("running" if new.publish else "queued")
    return describe_task(receipt.task_id, about, message, state, int(new.publish), receipt.created, 0)


@operations.add("GET", "/v1/tasks/{taskId}", "getTask", "The task, with its text so far.", replies={200: Task})
async def get(context: Context) -> ASGIApp:
    await context.access.require_task("read", context.task_id())
    task = await context.read_task(context.task_id(), watching=True)
    return json_response(context.shown(task))


@operations.add("DELETE", "/v1/tasks/{taskId}", "deleteTask", "Cancel the task and erase it.", replies={204: None})
async def delete(context: Context) -> ASGIApp:
    context.access.require_key()
    await tasks.erase(context.store, context.access.tenant, context.task_id())
    return Response(status_code=204)


@operations.add("POST", "/v1/tasks/{taskId}/cancel", "cancelTask", "Cancel the task.", replies={200: Task})
async def cancel(context: Context) -> ASGIApp:
    await context.access.require_task("cancel", context.task_id())
    await tasks.cancel(context.store, context.access.tenant, context.task_id())
    return json_response(context.shown(await context.read_task(context.task_id())))
