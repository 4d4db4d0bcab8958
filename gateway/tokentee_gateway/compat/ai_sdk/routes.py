"""The Vercel AI SDK's chat transport, served from tasks. The chat's id is the channel."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from starlette.types import ASGIApp

from tokentee_core.entries import to_json
from tokentee_core.errors import invalid
from tokentee_core.store import tasks
from tokentee_gateway.compat.ai_sdk.messages import UiMessage, chat_messages, chunks_of
from tokentee_gateway.compat.ai_sdk.stream import EARLIER, UiMessageStream
from tokentee_gateway.compat.chats import nothing_to_resume, stop_chat, task_to_resume
from tokentee_gateway.compat.stock_task import TASK_HEADERS, stock_task
from tokentee_gateway.compat.upstream_choice import choose_upstream
from tokentee_gateway.routing.context import Context, checked_name
from tokentee_gateway.routing.operation import EVENT_STREAMS, Json, Operations
from tokentee_gateway.routing.streams import open_stream
from tokentee_gateway.routing.submit import MOST_METADATA_BYTES, NewTask, require_upstream, submit

REQUEST_KIND = "openai"
"""The kind of upstream that takes the requests which this route writes."""

operations = Operations()


class Chat(Struct, rename="camel"):
    """Every other field of the body is an option of the upstream's request."""

    id: str
    messages: Annotated[list[UiMessage], Meta(min_length=1)]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    system: str | None = None


@operations.add(
    "POST",
    "/v1/ai-sdk/chat",
    "sendAiSdkChat",
    "The Vercel AI SDK's chat transport.",
    replies={200: None},
    body=Json,
    parameters=TASK_HEADERS,
    media_types=EVENT_STREAMS,
)
async def send(context: Context) -> ASGIApp:
    context.access.require_scope("submit")
    body = await context.body(dict[str, Any])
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
        new = await _chat_task(context, request, channel, last.id, len(last.steps))
        new.metadata[EARLIER] = list(chunks_of(last))
        if len(to_json(new.metadata)) > MOST_METADATA_BYTES:
            new.metadata[EARLIER] = None
    else:
        new = await _chat_task(context, request, channel)
    receipt = await submit(context, new)
    if chat.trigger == "regenerate-message" and receipt.is_new and context.access.may("cancel"):
        await _stop_replaced(context, channel, receipt.task_id, chat.message_id)
    return open_stream(
        context, receipt.task_id, UiMessageStream(has_earlier_steps=True), {"x-task-id": receipt.task_id}
    )


async def _chat_task(
    context: Context, request: Json, channel: str, msg_id: str | None = None, step: int = 0
) -> NewTask:
    upstream = await choose_upstream(context, request, lambda announced: announced.kind == REQUEST_KIND)
    announced = await require_upstream(context, upstream)
    if announced and announced.kind != REQUEST_KIND:
        raise invalid(
            f"The upstream {upstream!r} is of kind {announced.kind}, and this route writes requests for kind "
            f"{REQUEST_KIND}. Submit to /v1/tasks, and read the events with ?format=ai-sdk."
        )
    return stock_task(context, request, upstream, announced, channel, msg_id, step)


async def _stop_replaced(context: Context, channel: str, new_task_id: str, msg_id: str | None) -> None:
    """Without a msgId, the client regenerates its last answer."""
    _, latest = await tasks.latest_in_channel(context.store, context.access.tenant, channel)
    earlier = [task for task in latest if task.task_id != new_task_id and msg_id in (None, task.about.msg_id)]
    if earlier and not earlier[0].ended:
        await tasks.cancel(context.store, context.access.tenant, earlier[0].task_id)


@operations.add(
    "GET",
    "/v1/ai-sdk/chat/{chatId}/stream",
    "resumeAiSdkChat",
    "An answer that the chat's page may have missed, or 204.",
    replies={200: None, 204: None},
    media_types=EVENT_STREAMS,
)
async def resume(context: Context) -> ASGIApp:
    channel = context.name("chatId")
    context.access.require_channel("read", channel)
    if task_id := await task_to_resume(context, channel):
        return open_stream(context, task_id, UiMessageStream(), {"x-task-id": task_id})
    return nothing_to_resume()


@operations.add(
    "POST",
    "/v1/ai-sdk/chat/{chatId}/stop",
    "stopAiSdkChat",
    "Cancel the chat's unfinished answers, and their next steps.",
    replies={200: Json},
)
async def stop(context: Context) -> ASGIApp:
    return await stop_chat(context, context.name("chatId"))
