"""What /openapi.json says of each route. A test fails when a route has no entry."""

from typing import Any, NamedTuple

from msgspec import Struct

from tokentee.message import Task
from tokentee_gateway.formats import FORMATS
from tokentee_gateway.routes.channels import LONGEST_PAGE, Bubble, Page
from tokentee_gateway.routes.tokens import NewToken, Token
from tokentee_gateway.submitting import NewTask

Object = dict[str, Any]


class Problem(Struct):
    code: str
    message: str


class Refusal(Struct):
    error: Problem


class Operation(NamedTuple):
    name: str
    summary: str
    replies: dict[int, Any]
    """The type of the JSON for each status, or None for a reply without JSON."""
    body: Any = None
    parameters: tuple[Object, ...] = ()
    streams: bool = False
    """Whether a 200 can be an event stream."""


def _parameter(where: str, name: str, description: str, **schema: Any) -> Object:
    return {"in": where, "name": name, "description": description, "schema": {"type": "string"} | schema}


_RESUME = (
    _parameter("header", "Last-Event-ID", "The id of the last event received."),
    _parameter("query", "lastEventId", "The same, for clients that cannot set headers. The header wins."),
)
_FORMAT = _parameter("query", "format", "How events are written.", enum=list(FORMATS))
_CHANNEL_FORMAT = _parameter(
    "query", "format", "How events are written.", enum=[name for name in FORMATS if FORMATS[name][0].resumable]
)
_TRACEPARENT = _parameter("header", "traceparent", "Passed on to the upstream.")
_PAGING = (
    _parameter("query", "after", "`next` of the page before."),
    _parameter("query", "limit", "Tasks in a page.", type="integer", minimum=1, maximum=LONGEST_PAGE),
)
_CHANNEL = _parameter("header", "X-Channel", "The task's channel.")
_STOCK = (
    _parameter("header", "X-Upstream", "The upstream's name."),
    _parameter("header", "X-Msg-Id", "The task's msgId."),
    _parameter("header", "X-Step", "The task's step.", type="integer", minimum=0, maximum=9999),
    _parameter("header", "X-Cancel-If-Unwatched-For", "In seconds; 0 for never.", type="number", minimum=0),
)

OPERATIONS = {
    ("POST", "/v1/tasks"): Operation(
        "submitTask",
        "Submit a task. 200 is a repeat, or its events if Accept asks for a stream.",
        {200: Task, 202: Task},
        NewTask,
        (_FORMAT, _TRACEPARENT),
        streams=True,
    ),
    ("GET", "/v1/tasks"): Operation("listRecentTasks", "The tenant's latest tasks, in brief.", {200: Object}),
    ("GET", "/v1/tasks/{taskId}"): Operation("getTask", "The task, with its text so far.", {200: Task}),
    ("DELETE", "/v1/tasks/{taskId}"): Operation("deleteTask", "Cancel the task and erase it.", {204: None}),
    ("GET", "/v1/tasks/{taskId}/events"): Operation(
        "streamTask",
        "The task's events, up to `done`. 204 if the client already has that.",
        {200: None, 204: None},
        parameters=(*_RESUME, _FORMAT),
        streams=True,
    ),
    ("POST", "/v1/tasks/{taskId}/cancel"): Operation("cancelTask", "Cancel the task.", {200: Task}),
    ("GET", "/v1/channels/{channel}"): Operation(
        "listChannel", "The channel's tasks, oldest first.", {200: Page}, parameters=_PAGING
    ),
    ("GET", "/v1/channels/{channel}/events"): Operation(
        "streamChannel",
        "Events of all the channel's tasks. The stream stays open.",
        {200: None},
        parameters=(*_RESUME, _CHANNEL_FORMAT, _parameter("query", "msgId", "Only this bubble.")),
        streams=True,
    ),
    ("POST", "/v1/channels/{channel}/messages/{msgId}/cancel"): Operation(
        "cancelMessage", "Cancel every step of a bubble, also those of the next ten minutes.", {200: Bubble}
    ),
    ("POST", "/v1/tokens"): Operation("mintToken", "Make a token for one channel or task.", {200: Token}, NewToken),
    ("POST", "/v1/chat/completions"): Operation(
        "createChatCompletion",
        "OpenAI's Chat Completions, run as a task.",
        {200: Object},
        Object,
        (_CHANNEL, *_STOCK),
        streams=True,
    ),
    ("GET", "/v1/models"): Operation("listModels", "Upstreams and their models, in OpenAI's format.", {200: Object}),
    ("POST", "/v1/ai-sdk/chat"): Operation(
        "sendAiSdkChat", "The Vercel AI SDK's chat transport.", {200: None}, Object, _STOCK, streams=True
    ),
    ("GET", "/v1/ai-sdk/chat/{chatId}/stream"): Operation(
        "resumeAiSdkChat", "The chat's unfinished answer, or 204.", {200: None, 204: None}, streams=True
    ),
    ("POST", "/v1/ai-sdk/chat/{chatId}/stop"): Operation(
        "stopAiSdkChat", "Cancel the chat's unfinished answers.", {200: Object}
    ),
    ("GET", "/v1/activity"): Operation("getActivity", "Workers, upstreams and the tenant's queues.", {200: Object}),
    ("GET", "/v1/probe"): Operation(
        "probeStream",
        "A stream that calls no model, for `tokentee doctor`.",
        {200: None},
        parameters=(
            _parameter("query", "seconds", "How long it stays silent.", type="integer", minimum=0, maximum=600),
        ),
        streams=True,
    ),
    ("GET", "/v1/probe/system"): Operation("probeSystem", "The state of Redis and the workers.", {200: Object}),
    ("GET", "/healthz"): Operation("isAlive", "The process is alive.", {200: Object}),
    ("GET", "/readyz"): Operation("isReady", "The gateway can serve. 503 says why not.", {200: Object}),
    ("GET", "/metrics"): Operation("getMetrics", "Prometheus metrics. The bearer is metrics_key.", {200: None}),
    ("GET", "/openapi.json"): Operation("getOpenApi", "This document.", {200: Object}),
}
