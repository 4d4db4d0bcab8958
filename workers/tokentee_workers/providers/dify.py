"""Dify's apps: chat, agent, chatflow, workflow and completion."""

import re
from collections.abc import Collection
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct

from tokentee.events import Delta, Usage
from tokentee.usage import usage_of
from tokentee_core.announcement import ChatTemplate
from tokentee_core.config.upstream import SEGMENT, Upstream
from tokentee_core.passthrough import Call, Dialect, Route
from tokentee_core.usage import add_usage
from tokentee_workers.failure import Failure, from_stream
from tokentee_workers.providers.base.files import linked_file
from tokentee_workers.providers.base.provider import Provider, RequestParts
from tokentee_workers.providers.base.values import cost_in, count_in, parsed, text_in, value_in, without

_ONE_WORKFLOW = re.compile(r"/workflows/[^/]+/run$")
_RUN = {"chat": "/chat-messages", "workflow": "/workflows/run", "completion": "/completion-messages"}
_STOP = {"chat": "/chat-messages", "workflow": "/workflows/tasks", "completion": "/completion-messages"}
_PROGRESS = ("workflow_", "node_", "iteration_", "loop_", "parallel_branch_", "agent_log", "human_input_")
# Dify sends the nodes' inputs, prompts and outputs as well, so only these fields are passed on.
_SHOWN = {
    "node_id": "nodeId",
    "node_type": "nodeType",
    "title": "title",
    "node_title": "title",
    "label": "title",
    "index": "index",
    "status": "status",
    "elapsed_time": "elapsedTime",
}
_FORM = {
    "form_id": "formId",
    "form_token": "formToken",
    "form_content": "formContent",
    "inputs": "inputs",
    "resolved_default_values": "defaultValues",
    "actions": "actions",
    "expiration_time": "expirationTime",
}
_HIDDEN = ("inputs", "process_data", "outputs", "prompts", "extras", "execution_metadata")
_HARMLESS = {"id", "workflow_id", "workflow_run_id", "predecessor_node_id", "iteration_id", "loop_id", "parallel_id"}
_HARMLESS |= {"created_at", "finished_at", "total_tokens", "total_steps", "retry_index", "paused_nodes"}
_OF_THE_CALLER = {"workflow_finished": ("outputs", "error", "files"), "human_input_required": tuple(_FORM)}
_IDS = ("event", "task_id", "conversation_id", "message_id", "workflow_run_id", "created_at")


class _Options(Struct):
    app: Literal["chat", "workflow", "completion"] | None = None


class _Piece(Struct, gc=False):
    event: str = ""
    answer: Any = None


class Dify(Provider):
    example_url = "https://api.dify.ai/v1"
    endpoint_path = re.compile(f"({'|'.join(_RUN.values())})$|{_ONE_WORKFLOW.pattern}")
    options_type = _Options
    has_side_effects = True
    # An app has its own model and system prompt, and Dify keeps the history.
    chat = ChatTemplate(
        request={
            "query": "$prompt",
            "inputs": {},
            "user": "$caller",
            "conversation_id": "$providerData.conversationId",
        },
        roles={},
    )
    routes = (
        *(
            Route("POST", path, "dify", stream_field="response_mode")
            for path in (*_RUN.values(), "/workflows/{id}/run")
        ),
        *(Route("POST", f"{path}/{{id}}/stop", "dify", "stop") for path in _STOP.values()),
        *(Route("GET", path, "dify", "look_up") for path in ("/parameters", "/info", "/meta", "/site")),
    )
    dialect = Dialect(
        error='{"event":"error","status":$status,"code":$code,"message":$message}', heartbeat="event: ping\n\n"
    )
    echo_signs = (b'"data"',)
    quota_codes = ("rate_limit_error", "provider_quota_exceeded")
    piece_decoder = msgspec.json.Decoder(_Piece)

    @classmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        path = written_endpoint if _ONE_WORKFLOW.search(written_endpoint) else _RUN[_app(upstream)]
        # Dify answers "success" to a stop with another `user`, and carries on.
        return RequestParts(path, body | {"response_mode": "streaming"}, {"user": body.get("user")})

    @classmethod
    def pass_on(cls, upstream: Upstream, body: dict[str, Any], call: Call, written_endpoint: str) -> RequestParts:
        if call.route.role != "generate":
            return RequestParts(call.path, body)
        is_pinned = _ONE_WORKFLOW.search(written_endpoint) and call.path.startswith("/workflows/")
        return RequestParts(written_endpoint if is_pinned else call.path, body, {"user": body.get("user")})

    @classmethod
    def without_echo(cls, event: dict[str, Any], hidden: Collection[str]) -> dict[str, Any]:
        """A node's fields stay, but only those that native viewers get keep their values."""
        kind, data = text_in(event.get("event")), event.get("data")
        if not isinstance(data, dict) or kind in ("", "text_chunk", "text_replace", "reasoning_chunk"):
            return event
        shown = {*_SHOWN, *_HARMLESS, *_OF_THE_CALLER.get(kind, ())}
        blank = {name: type(value)() if isinstance(value, list | dict) else None for name, value in data.items()}
        return event | {"data": blank | {name: data[name] for name in data.keys() & shown}}

    def setup(self) -> None:
        self._has_conversation = self._is_workflow = False
        self._speaker = ""
        """The name of the event that brought the latest text."""
        self._files: set[str] = set()

    def read_piece(self, name: str, piece: _Piece) -> bool:
        if piece.event != self._speaker or type(piece.answer) is not str or self.complete or not self.stop_path:
            return False
        self.events += (Delta(piece.answer),) if piece.answer else ()
        return True

    def read(self, name: str, event: dict[str, Any]) -> None:
        if (not self.stop_path and event.get("task_id")) or (
            not self._has_conversation and event.get("conversation_id")
        ):
            self._learn_ids(event)
        kind, answer = text_in(event.get("event")), event.get("answer")
        if kind == "text_chunk":
            self.add_text(event["data"]["text"])
        elif kind not in ("message", "agent_message", "message_file") or type(answer) is not str:
            self._read_non_text(kind, event)
        elif answer:
            self.reopen()
            # The newer Agent app repeats its whole answer.
            (self.replace_text if (self._speaker, kind) == ("agent_message", "message") else self.add_text)(answer)
            self._speaker = kind

    def read_whole(self, document: Any) -> None:
        if "answer" in document:
            self.read("message", document | {"event": "message"})
        self.read("message", document | {"event": "message_end" if "answer" in document else "workflow_finished"})

    def _learn_ids(self, event: dict[str, Any]) -> None:
        if not self.stop_path and SEGMENT.fullmatch(text_in(event.get("task_id"))):
            self.set_stop_path(f"{_STOP[_app_at(self.url)]}/{event['task_id']}/stop")
        self._has_conversation |= bool(event.get("conversation_id"))
        self.set_provider_data(
            taskId=event.get("task_id"),
            conversationId=event.get("conversation_id"),
            messageId=event.get("message_id"),
            workflowRunId=event.get("workflow_run_id"),
        )

    def _read_non_text(self, kind: str, event: dict[str, Any]) -> None:
        data: Any = event.get("data")
        if kind == "error":
            raise from_stream({name: event.get(name) for name in ("status", "code", "message")})
        if kind in ("message_end", "workflow_finished", "workflow_paused"):
            self._learn_ids(event)
        if kind == "reasoning_chunk":
            self.add_reasoning(data.get("reasoning"))
        elif kind in ("message_replace", "text_replace"):
            self.replace_text(text_in(event.get("answer") if kind == "message_replace" else data["text"]))
        elif kind == "agent_thought":
            self._tools(event)
        elif kind == "message_file":
            self._add_files([event])
        elif kind == "message_end":
            self._message_end(event)
        elif kind == "workflow_finished":
            self._workflow_finished(data)
        elif kind.startswith(_PROGRESS) and isinstance(data, dict):
            self._is_workflow = True
            self._progress(kind, data)
        elif kind in ("tts_message", "tts_message_end") and event.get("audio"):
            self.add_data("audio", {"base64": event["audio"]})
        elif kind not in ("ping", "message", "agent_message", "tts_message", "tts_message_end"):
            shown = without(event, _IDS + _HIDDEN)
            self.add_data(kind, shown | ({"data": without(data, _HIDDEN)} if isinstance(data, dict) else {}))

    def _progress(self, kind: str, data: dict[str, Any]) -> None:
        names = _SHOWN | _FORM if kind == "human_input_required" else _SHOWN
        shown = {ours: data[theirs] for theirs, ours in names.items() if data.get(theirs) is not None}
        self.add_data(kind, ({"status": "running"} if kind.endswith("_started") else {}) | shown)
        usage = value_in(data, "process_data", "usage") or value_in(data, "outputs", "usage")
        if kind == "node_finished" and usage and not self.complete and (total := add_usage(self.usage, _usage(usage))):
            self.set_usage(total)
            self.set_model(value_in(data, "process_data", "model_name"))
        if kind == "workflow_paused":
            self.completed("paused")

    def _tools(self, event: dict[str, Any]) -> None:
        """A thought comes up to three times: empty, with its calls, and with their results."""
        thought, observation = text_in(event.get("id")), event.get("observation")
        for number, name in enumerate(filter(None, text_in(event.get("tool")).split(";"))):
            inputs, results = (_share_of(name, parsed(value)) for value in (event.get("tool_input"), observation))
            self.run_tool((thought, number), f"{thought}-{number}", name, inputs, results if observation else UNSET)

    def _add_files(self, files: Any) -> None:
        """A file may come twice, with another signature in its query."""
        for file in files or ():
            url = text_in(file.get("url") or file.get("remote_url"))
            if url and file.get("belongs_to") != "user" and (place := url.partition("?")[0]) not in self._files:
                self._files.add(place)
                self.events.append(
                    linked_file(url, file.get("mime_type"), type=file.get("type"), name=file.get("filename"))
                )

    def _message_end(self, event: dict[str, Any]) -> None:
        metadata = event.get("metadata") or {}
        self._add_files(event.get("files"))
        for resource in metadata.get("retriever_resources") or ():
            self.add_source(resource.get("document_name"), resource.get("url"), resource.get("content"))
        self.set_usage(_usage(metadata.get("usage")))
        self.completed()

    def _workflow_finished(self, data: dict[str, Any]) -> None:
        status = data["status"]
        if status == "failed" and self.complete and not self._is_workflow:
            return  # An annotation answered, so no workflow ran, and Dify made up a failed one.
        self._add_files(data.get("files"))
        self._progress("workflow_finished", data)
        usage = self.usage or usage_of(0, 0)
        self.set_usage(
            msgspec.structs.replace(usage, total_tokens=max(usage.total_tokens, count_in(data, "total_tokens")))
        )
        if status == "stopped":
            raise Failure("upstream_error", "The run was stopped in Dify.")
        if status not in ("succeeded", "partial-succeeded", "paused"):
            raise from_stream({"message": data.get("error") or f"the workflow's status is {status}"})
        # A chatflow's outputs repeat its answer as it was before moderation.
        if not self._has_conversation:
            self.set_provider_data(outputs=data.get("outputs"))
        self.completed("paused" if status == "paused" else None)


def _share_of(tool: str, value: Any) -> Any:
    """The inputs and the results of a thought are keyed by tool, except in the older agents."""
    return value.get(tool, value) if isinstance(value, dict) else value


def _usage(usage: Any) -> Usage:
    sent, received = count_in(usage, "prompt_tokens"), count_in(usage, "completion_tokens")
    return usage_of(sent, received, cost=cost_in(usage, "total_price") or None)


def _app(upstream: Upstream) -> str:
    """A URL that ends in an endpoint names the app as well as the setting does."""
    return msgspec.convert(upstream.options, _Options).app or _app_at(upstream.url)


def _app_at(url: str) -> str:
    path = _ONE_WORKFLOW.sub(_RUN["workflow"], url.partition("?")[0].rstrip("/ "))
    return next((app for app, endpoint in _RUN.items() if path.endswith(endpoint)), "chat")
