"""/v1/proxy, the providers' bare paths on top of it, and the routes that the transports use."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tokentee.errors import ApiError
from tokentee.transport.frames import CALL_HEADER
from tokentee_core.announcement import UNANNOUNCED, Announcement
from tokentee_core.errors import Unavailable, invalid
from tokentee_core.passthrough import Dialect, Route
from tokentee_core.store import replies, tasks
from tokentee_gateway import metrics
from tokentee_gateway.compat.chats import nothing_to_resume, stop_chat, task_to_resume
from tokentee_gateway.compat.proxy.calls import call_for, find_route, name_in, params_of, require_route, unserved
from tokentee_gateway.compat.proxy.delivery import error_body
from tokentee_gateway.compat.proxy.reader import Position, ReplyReader
from tokentee_gateway.compat.stock_task import TASK_HEADERS, is_named, stock_task, text_header, user_named
from tokentee_gateway.compat.upstream_choice import choose_upstream, in_service, usable_upstreams
from tokentee_gateway.http.responses import error_response, json_response
from tokentee_gateway.routing.context import Context, checked_name
from tokentee_gateway.routing.operation import EVENT_STREAMS, Json, Operations, parameter
from tokentee_gateway.routing.submit import NewTask, require_upstream, submit

BARE_PATHS = {
    "/chat/completions": "createChatCompletion",
    "/responses": "createResponse",
    "/embeddings": "createEmbedding",
    "/messages": "createMessage",
    "/messages/count_tokens": "countMessageTokens",
}
_OF_A_PROVIDER = re.compile(
    r"/v1/(chat|completions|responses|embeddings|messages|models|files|uploads|images|audio|videos|moderations|batches"
    r"|conversations|vector_stores|assistants|threads|containers|fine_tuning|realtime|proxy)\b"
)
_POSITION = re.compile(r"(\d{1,9})\.(\d{1,15})")
_HEADERS = (
    parameter("header", "X-Channel", "The task's channel."),
    parameter("header", "X-Params", "Values for the placeholders in the upstream's URL, as in a query."),
    *TASK_HEADERS,
)
_PASSED: dict[str, Any] = {"replies": {200: Json}, "parameters": _HEADERS, "media_types": EVENT_STREAMS}

operations = Operations()


def refusal_of_unknown(method: str, path: str) -> ApiError | None:
    """For a request that no route takes, if it looks like an SDK's."""
    served = [*(f"POST /v1{bare}" for bare in BARE_PATHS), "GET /v1/models", "more under /v1/proxy/UPSTREAM"]
    return unserved(f"{method} {path}", served) if _OF_A_PROVIDER.match(path) else None


async def bare(path: str, context: Context) -> ASGIApp:
    context.access.require_scope("submit")
    request = await context.body_to_submit(dict[str, Any])
    name = await choose_upstream(context, request, lambda announced: bool(find_route(announced, "POST", path)))
    announced = await _announced(context, name)
    return await _pass(context, name, announced, *require_route(name, announced, "POST", path), request)


for _path, _name in BARE_PATHS.items():
    _summary = "The provider's own call, to the upstream that `model` or X-Upstream names."
    operations.add("POST", f"/v1{_path}", _name, _summary, body=Json, **_PASSED)(partial(bare, _path))


@operations.add("POST", "/v1/proxy/{upstream}", "proxyRoot", "The upstream's own call.", body=Json, **_PASSED)
@operations.add(
    "POST", "/v1/proxy/{upstream}/{path:path}", "proxyPost", "The upstream's own call.", body=Json, **_PASSED
)
@operations.add("GET", "/v1/proxy/{upstream}/{path:path}", "proxyGet", "The upstream's own look-up.", **_PASSED)
async def proxy(context: Context) -> ASGIApp:
    method, parameters = context.request.method.replace("HEAD", "GET"), context.request.path_params
    name, path = parameters["upstream"], "/" + parameters.get("path", "")
    announced = await _announced(context, name)
    route, values = require_route(name, announced, method, path)
    if route.role == "stop":
        return await _stop(context, name, route.path.format_map(values))
    if route.role == "stop_chat":
        return await stop_chat(context, checked_name("id", values["id"]))
    if route.role == "join":
        return await _join(context, name, checked_name("id", values["id"]))
    context.access.require_scope("submit")
    request = await context.body_to_submit(dict[str, Any]) if method == "POST" else {}
    return await _pass(context, name, announced, route, values, request)


async def _announced(context: Context, name: str) -> Announcement:
    return await require_upstream(context, name) or (await context.upstreams.settled()).get(name, UNANNOUNCED)


async def _stop(context: Context, upstream: str, path: str) -> ASGIApp:
    """As with Dify itself, stopping a run that it does not know is no error."""
    access = context.access
    access.require_scope("cancel")
    if task_id := await replies.find_by_stop_path(context.store, access.tenant, upstream, path):
        try:
            await access.require_task("cancel", task_id)
            await tasks.cancel(context.store, access.tenant, task_id)
        except ApiError as error:
            if error.status != 404:
                raise
    return json_response({"result": "success", "id": path.split("/")[-2], "status": "cancelled"})


async def _join(context: Context, upstream: str, channel: str) -> ASGIApp:
    """A page that has reloaded, or a second tab, gets the agent's own events from their start."""
    context.access.require_scope("read")
    context.access.require_channel("submit", channel)
    if not (task_id := await task_to_resume(context, channel, upstream)):
        return nothing_to_resume()
    position = Position() if CALL_HEADER in context.request.headers else None
    reader = ReplyReader(context, task_id, {"x-task-id": task_id}, position, streams=True)

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await reader(scope, receive, send)
        except ApiError as error:
            if error.status != 409:
                raise
            await nothing_to_resume()(scope, receive, send)  # The task was not made by a call like this page's.

    return respond


async def _pass(
    context: Context, upstream: str, announced: Announcement, route: Route, values: dict[str, str], request: Json
) -> ASGIApp:
    request |= {"model": values["model"]} if "model" in values else {}
    call = call_for(context, route, announced.dialects[route.api], values.get("id", ""), route.is_streamed(request))
    generates = route.role == "generate"
    if generates:
        channel = name_in(request, route.channel_field) or text_header(context, "X-Channel")
        new = stock_task(context, request, upstream, announced, channel, name_in(request, route.name_field))
    else:
        new = NewTask(request=request, upstream=upstream, user=user_named(context), cancel_if_unwatched_for=10)
    new.params, is_framed = params_of(context), CALL_HEADER in context.request.headers
    try:
        receipt = await submit(context, new, can_resume=is_framed, call=call)
    except ApiError as error:
        if error.status == 429 or error.code == "channel_busy":
            return _refusal(error, announced.dialects[route.api])
        # The SDKs repeat a call on 408, 409, 429 and 5xx. Once a task may exist, only a msgId keeps that to one task.
        if error.status == 409 or (isinstance(error, Unavailable) and generates and not new.msg_id):
            return _final(error)
        raise
    headers = {"x-task-id": receipt.task_id}
    reader = ReplyReader(context, receipt.task_id, headers, Position() if is_framed else None, call.streams)
    cancels_on_hang_up = new.cancel_if_unwatched_for and not (route.channel_field or is_named(context))

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await reader(scope, receive, send)
        except ApiError as error:
            error.headers = {**(error.headers or {}), **headers}
            if error.status != 409 and (new.msg_id or not generates):
                raise
            await _final(error)(scope, receive, send)
        finally:
            with suppress(ApiError):
                if not generates and (reader.is_complete or not is_framed):
                    await tasks.erase(context.store, context.access.tenant, receipt.task_id)
                elif cancels_on_hang_up and reader.was_last and not reader.is_complete:
                    await replies.give_up(context.store, context.access.tenant, receipt.task_id, has_hung_up=True)

    return respond


def _refusal(error: ApiError, dialect: Dialect) -> Response:
    """The SDKs do not wait for more than a minute, and would only be refused again."""
    metrics.REFUSALS.labels(error.code).inc()
    headers = dict(error_response(error).headers)
    del headers["content-length"]
    if not 0 < (error.retry_after or 0) <= 60:
        headers["x-should-retry"] = "false"
    return Response(error_body(dialect, error), error.status, headers)


def _final(error: ApiError) -> Response:
    metrics.REFUSALS.labels(error.code).inc()
    response = error_response(error)
    response.headers["x-should-retry"] = "false"
    return response


@operations.add(
    "GET",
    "/v1/tasks/{taskId}/reply",
    "resumeReply",
    "The upstream's own bytes, in a transport's frames. For whoever could have made the call.",
    replies={200: None},
    parameters=(parameter("query", "position", "The attempt, a dot, and the number of bytes received."),),
    media_types=EVENT_STREAMS[:1],
)
async def resume(context: Context) -> ASGIApp:
    task_id = context.task_id()
    context.access.require_scope("read")
    await context.access.require_task("submit", task_id)
    if not (found := _POSITION.fullmatch(context.request.query_params.get("position", "0.0"))):
        raise invalid("position must be the attempt, a dot, and the number of bytes received.")
    await context.upstreams.get("default")  # This reads the dialects.
    return ReplyReader(context, task_id, {"x-task-id": task_id}, Position(int(found[1]), int(found[2])))


@operations.add(
    "DELETE",
    "/v1/tasks/{taskId}/reply",
    "giveUpReply",
    "Cancel the task, unless its answer is complete: SDKs close a stream at its last event.",
    replies={204: None},
)
async def give_up(context: Context) -> ASGIApp:
    await context.access.require_task("cancel", context.task_id())
    await replies.give_up(context.store, context.access.tenant, context.task_id(), has_hung_up=False)
    return Response(status_code=204)


@operations.add(
    "GET", "/v1/models", "listModels", "Upstreams and their models, as both SDKs read them.", replies={200: Json}
)
async def models(context: Context) -> ASGIApp:
    context.access.require_scope("submit")
    path = "/messages" if "anthropic-version" in context.request.headers else "/chat/completions"
    upstreams = in_service(await usable_upstreams(context, lambda announced: bool(find_route(announced, "POST", path))))
    owners = {name: name for name in upstreams}
    for name, announced in upstreams.items():
        owners.setdefault(announced.model or name, name)
    both = {"object": "model", "type": "model", "created": 0, "created_at": "1970-01-01T00:00:00Z"}
    listed = [{"id": model, "display_name": model, "owned_by": name} | both for model, name in owners.items()]
    return json_response({"object": "list", "data": listed, "has_more": False})
