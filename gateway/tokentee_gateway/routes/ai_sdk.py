"""The Vercel AI SDK's chat transport, served from tasks. The chat's id is the channel."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response
from starlette.types import ASGIApp

from tokentee.entries import to_json
from tokentee.errors import invalid
from tokentee.store import tasks
from tokentee_gateway.formats.ai_sdk import EARLIER, UiMessageStream
from tokentee_gateway.formats.ui_messages import UiMessage, chat_messages, chunks_of
from tokentee_gateway.http import Call, Endpoint, checked_name, json_response
from tokentee_gateway.routes.stock import new_task
from tokentee_gateway.routes.streams import open_stream
from tokentee_gateway.submitting import MOST_METADATA_BYTES, submit


class Chat(Struct, rename="camel"):
    """Every other field of the body is an option of the upstream's request."""

    id: str
    messages: Annotated[list[UiMessage], Meta(min_length=1)]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    system: str | None = None


class Stop(Struct, rename="camel"):
    active_stream_id: str | None = None
    """A taskId."""


async def send(call: Call) -> ASGIApp:
    call.access.require_scope("submit")
    body = await call.body(dict[str, Any])
    try:
        chat = msgspec.convert(body, Chat)
    except msgspec.ValidationError as error:
        raise invalid(f"{error}. Send the body of DefaultChatTransport, with all the messages.") from None
    request = {name: value for name, value in body.items() if name not in Chat.__struct_encode_fields__}
    system = [{"role": "system", "content": chat.system}] if chat.system else []
    request["messages"] = [*system, *chat_messages(chat.messages)]
    channel, last = checked_name("id", chat.id), chat.messages[-1]
    if chat.trigger == "submit-message" and last.role == "assistant":
        # The client has added tool results, and goes on writing the same message.
        new = await new_task(call, request, channel, last.id, len(last.steps))
        new.metadata[EARLIER] = list(chunks_of(last))
        if len(to_json(new.metadata)) > MOST_METADATA_BYTES:
            new.metadata[EARLIER] = None
    else:
        new = await new_task(call, request, channel)
    _, receipt = await submit(call, new)
    return open_stream(call, receipt.task_id, UiMessageStream(has_earlier_steps=True), {"x-task-id": receipt.task_id})


async def resume(call: Call) -> ASGIApp:
    channel = call.name("chatId")
    call.access.require_channel("read", channel)
    unfinished = await _unfinished(call, channel)
    # An answer that a later one has replaced is only waiting out its grace period.
    if not unfinished or await tasks.list_channel(call.store, call.access.tenant, channel, unfinished[-1], 1):
        return Response(status_code=204, headers={"cache-control": "no-store"})
    return open_stream(call, unfinished[-1], UiMessageStream(), {"x-task-id": unfinished[-1]})


async def stop(call: Call) -> ASGIApp:
    channel, headers = call.name("chatId"), call.request.headers
    call.access.require_channel("cancel", channel)
    has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
    wanted = (await call.body(Stop) if has_body else Stop()).active_stream_id
    for task_id in await _unfinished(call, channel):
        if wanted in (None, task_id):
            await tasks.cancel(call.store, call.access.tenant, task_id)
    return json_response({"success": True})


async def _unfinished(call: Call, channel: str) -> list[str]:
    most = call.settings.max_unfinished_per_tenant
    return await tasks.list_channel(call.store, call.access.tenant, channel, count=most, unfinished=True)


ENDPOINTS: list[Endpoint] = [
    ("POST", "/v1/ai-sdk/chat", send),
    ("GET", "/v1/ai-sdk/chat/{chatId}/stream", resume),
    ("POST", "/v1/ai-sdk/chat/{chatId}/stop", stop),
]
