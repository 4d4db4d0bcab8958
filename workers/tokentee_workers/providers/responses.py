"""OpenAI's Responses API."""

import re
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from tokentee.events import Delta
from tokentee.usage import usage_of
from tokentee_core.announcement import ChatTemplate, message_roles
from tokentee_core.config.upstream import SEGMENT, Upstream
from tokentee_core.passthrough import Call, Dialect
from tokentee_workers.failure import Failure, from_stream
from tokentee_workers.providers.base import openai_routes
from tokentee_workers.providers.base.ending import UNKNOWN, Cause
from tokentee_workers.providers.base.files import Audio, inline_file, linked_file
from tokentee_workers.providers.base.provider import Provider, RequestParts
from tokentee_workers.providers.base.values import cost_of, count_in, text_in, value_in, without

_REASONS = {"max_output_tokens": "length", "max_tokens": "length", "content_filter": "content_filter"}
_STREAMED_CALLS = {"function_call": None, "custom_tool_call": "custom"}
_CALLERS_TOOLS = {"computer_call", "local_shell_call", "apply_patch_call", "mcp_approval_request"}
_WHOLE_RUNS = {"mcp_list_tools", "mcp_call", "web_search_call", "file_search_call", "code_interpreter_call"}
_WHOLE_RUNS |= {"image_generation_call", "x_search_call", "code_execution_call", "view_image_call", "view_x_video_call"}
_RUNS_WITH_OUTPUT_ITEM = {"shell_call", "tool_search_call", "clock_call", "program"}
_RUNS_WITH_OUTPUT_ITEM |= {"video_read_call", "video_metadata_call"}
_OF_ANY_ITEM = ("id", "type", "status", "call_id", "execution", "created_by", "encrypted_content")
_OUTCOMES = ("output", "outputs", "results", "result", "tools")
_REPEATS_AN_ITEM = re.compile(
    r"keepalive|ping|response\.(content_part|output_text|refusal|reasoning_(summary_)?(text|part)|audio|compaction"
    r"|function_call_arguments|custom_tool_call_input|mcp_list_tools|(web_search|file_search|x_search|code_interpreter"
    r"|image_generation|mcp|shell|apply_patch)_call\w*)(\..*)?"
)
"""Events whose content comes again in `response.output_item.done`, or that have none."""


class _Piece(Struct, gc=False):
    type: str = ""
    delta: Any = None
    logprobs: Any = None


class Responses(Provider):
    example_url = "https://api.openai.com/v1"
    endpoint_path = re.compile(r"/responses$")
    chat = ChatTemplate(
        request={"model": "$model", "instructions": "$system", "input": "$messages"},
        roles=message_roles("user", "assistant"),
    )
    call_id_field = "call_id"
    routes = openai_routes.ROUTES
    # OpenAI's own error event is flat, but its SDKs raise only on a nested one.
    dialect = Dialect(
        error='{"type":"error","code":$code,"message":$message,"error":{"message":$message,"type":$code,"code":$code}}',
        error_event="event: error\ndata: $error\n\n",
        headers=openai_routes.HEADERS,
    )
    echo_signs = (b'"response"',)
    after_output = re.compile(rb"(?m)^event: response\.completed$")
    sequence_field = "sequence_number"
    piece_decoder = msgspec.json.Decoder(_Piece)

    @classmethod
    def base_path(cls, path: str) -> str:
        return path or "/v1"

    @classmethod
    def request(cls, upstream: Upstream, body: dict[str, Any], written_endpoint: str) -> RequestParts:
        return RequestParts("/responses", body | {"stream": True}, {} if body.get("background") else None)

    @classmethod
    def pass_on(cls, upstream: Upstream, body: dict[str, Any], call: Call, written_endpoint: str) -> RequestParts:
        if body.get("background") and not call.streams:
            raise Failure("invalid_request", "background needs stream: a response cannot be fetched by its id here.")
        return RequestParts(call.path, body, {} if body.get("background") else None)

    @classmethod
    def replay_path(cls, stop_path: str) -> str:
        return stop_path.removesuffix("/cancel") + "?stream=true"

    @classmethod
    def without_echo(cls, event: dict[str, Any], hidden: Collection[str]) -> dict[str, Any]:
        """A response repeats its request, and shows a stored prompt as `instructions`."""
        if isinstance(event.get("response"), dict):
            return event | {"response": cls.without_echo(event["response"], hidden)}
        names = event.keys() & {*hidden, *(["instructions"] if "prompt" in hidden else ())}
        return event | {name: type(event[name])() if isinstance(event[name], list | dict) else None for name in names}

    def setup(self) -> None:
        self._output: list[dict[str, Any]] = []
        self._spoke = self._thought = self._refused = self._has_logprobs = False
        self._length = self._part_start = 0
        """Of the text, and where in it the latest content part began. Citations count from there."""
        self._declared: set[Any] = set()
        """The types and names of the request's tools."""
        self._audio = Audio()

    def read_piece(self, name: str, piece: _Piece) -> bool:
        if piece.type != "response.output_text.delta" or type(piece.delta) is not str or piece.logprobs:
            return False
        self._say(piece.delta)
        return True

    def read(self, name: str, event: dict[str, Any]) -> None:
        kind, index, delta = event.get("type") or name, event.get("output_index"), text_in(event.get("delta"))
        if kind == "error" or (event.get("error") and not event.get("type")):
            raise from_stream({"error": event.get("error") or without(event, ["type"])})
        if kind in ("response.output_text.delta", "response.refusal.delta", "response.audio.transcript.delta"):
            self._refused |= kind == "response.refusal.delta"
            self._has_logprobs |= bool(event.get("logprobs"))
            self._say(delta)
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self._thought |= bool(delta)
            self.add_reasoning(delta)
        elif kind in ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta"):
            if delta and index not in self.runs:
                self.call_tool(index, arguments=delta)
        elif kind == "response.output_item.added":
            self._item_added(index, event["item"])
        elif kind == "response.output_item.done":
            self._item_done(index, event["item"])
        else:
            self._read_rarer(kind, event)

    def read_whole(self, document: Any) -> None:
        self._response(f"response.{document['status']}", document)

    def release_held(self) -> None:
        self.events += self._audio.take()

    def update_summary(self) -> None:
        # An answer of nothing but messages can be rebuilt from its text.
        if self._has_logprobs or any(item.get("type") != "message" or item.get("phase") for item in self._output):
            self.set_provider_data(output=list(self._output))

    def _say(self, text: str) -> None:
        if text:
            self._spoke = True
            self._length += len(text)
            self.events.append(Delta(text))

    def _read_rarer(self, kind: str, event: dict[str, Any]) -> None:
        if kind == "response.content_part.added":
            self._part_start = self._length
        elif kind == "response.output_text.annotation.added":
            self._annotate(event["annotation"])
        elif kind == "response.audio.delta":
            self.events += self._audio.add(event["delta"])
        elif preview := text_in(event.get("partial_image_b64")):
            self.add_data("partial_image", inline_file(preview, "image/png").data)
        elif isinstance(event.get("response"), dict):
            self._response(kind, event["response"])
        elif not _REPEATS_AN_ITEM.fullmatch(kind):
            self.add_data(kind, without(event, ("type", "sequence_number")))

    def _is_whole_run(self, item: dict[str, Any]) -> bool:
        """xAI reports its own searches as calls of custom tools, which the request has not declared."""
        is_xai = text_in(item.get("call_id")).startswith("xs_") or "x_search" in self._declared
        is_own_search = item["type"] == "custom_tool_call" and is_xai and item.get("name") not in self._declared
        return is_own_search or item["type"] in _WHOLE_RUNS

    def _free_index(self, index: Any) -> None:
        """A server that repeats or leaves out output_index has only the latest item to go by."""
        if index in self.calls:
            self.calls[object()] = self.calls.pop(index)
        self.runs.pop(index, None)

    def _item_added(self, index: Any, item: dict[str, Any]) -> None:
        self._free_index(index)
        if self._is_whole_run(item):
            self.run_tool(index, item.get("call_id") or item.get("id"), _name_of(item), _arguments_of(item))
        elif item["type"] in _STREAMED_CALLS:
            self.call_tool(index, item.get("call_id"), item.get("name"), kind=_STREAMED_CALLS[item["type"]])
        elif item["type"] == "message":
            self._part_start = self._length

    def _item_done(self, index: Any, item: dict[str, Any]) -> None:
        """It repeats the deltas, so those are read only from a server that sent none."""
        kind, call_id = item["type"], item.get("call_id") or item.get("id")
        if self._is_whole_run(item):
            self._finish_run(index, item)
        elif kind in _STREAMED_CALLS:
            arguments = item.get("arguments") or item.get("input")
            is_streamed = index in self.calls and self.calls[index].arguments
            self.call_tool(index, call_id, item.get("name"), None if is_streamed else arguments, _STREAMED_CALLS[kind])
        elif _is_for_caller(item):
            self.call_tool(index, call_id, kind.removesuffix("_call"), without(item, _OF_ANY_ITEM), kind)
        elif kind in _RUNS_WITH_OUTPUT_ITEM:
            self.run_tool(item.get("call_id"), call_id, _name_of(item), _arguments_of(item))
        elif kind.endswith("_output") and item.get("call_id") in self.runs:
            self._finish_run(item.get("call_id"), item)
            del self.runs[item.get("call_id")]
        else:
            self._read_content(item)
        if kind in _STREAMED_CALLS and index in self.calls:
            item["call_id"] = self.calls[index].call_id
        self._output.append(item)
        if index is None:
            self._free_index(index)

    def _finish_run(self, key: Any, item: dict[str, Any]) -> None:
        result = next((item[name] for name in _OUTCOMES if item.get(name) is not None), None)
        files = [linked_file(each["url"]) for each in item.get("outputs") or () if each.get("type") == "image"]
        if item["type"] == "image_generation_call" and result:
            image_format = (item.get("output_format") or "png").replace("svg", "svg+xml")
            files, result = [inline_file(result, f"image/{image_format}")], None
        failure = item.get("status") in ("failed", "incomplete") and f"Its status is {item['status']}."
        error = value_in(item, "error", "message") or item.get("error") or failure
        arguments = None if item["type"].endswith("_output") else _arguments_of(item)
        self.run_tool(key, item.get("call_id") or item.get("id"), _name_of(item), arguments, result, error)
        self.events += files

    def _read_content(self, item: dict[str, Any]) -> None:
        if item["type"] == "message":
            spoke = self._spoke
            for part in item.get("content") or ():
                if not ("text" in part or "refusal" in part):
                    self.add_data(part.get("type"), part)
                elif not spoke:
                    self._read_unstreamed(part)
            self._spoke = spoke
        elif item["type"] == "reasoning":
            for part in () if self._thought else item.get("summary") or item.get("content") or ():
                self.add_reasoning(part.get("text"))
            self.summary_is_stale = True
        else:
            self.add_data(item["type"], without(item, ["encrypted_content"]))

    def _read_unstreamed(self, part: dict[str, Any]) -> None:
        self._refused |= bool(part.get("refusal"))
        self._part_start = self._length
        self._say(text_in(part.get("text") or part.get("refusal")))
        for annotation in part.get("annotations") or ():
            self._annotate(annotation)

    def _annotate(self, annotation: dict[str, Any]) -> None:
        title, url = annotation.get("title") or annotation.get("filename"), annotation.get("url")
        start, end = (
            count_in(annotation, name) or count_in(annotation, "index") for name in ("start_index", "end_index")
        )
        self.add_source(title, url, None, self._part_start + start, end and self._part_start + end)
        if not url:  # A source has no field for the id of a file.
            self.add_data("annotation", annotation)

    def _response(self, kind: str, response: dict[str, Any]) -> None:
        if not self.stop_path and SEGMENT.fullmatch(response_id := text_in(response.get("id"))):
            self.set_stop_path(f"/responses/{response_id}/cancel")
        self.set_provider_data(responseId=text_in(response.get("id")))
        self.set_model(response.get("model"))
        self._declared |= {tool.get(field) for tool in response.get("tools") or () for field in ("type", "name")}
        if usage := response.get("usage"):
            self._count(usage)
        if kind in ("response.failed", "response.cancelled") or response.get("status") == "failed":
            self.finished = True
            raise from_stream({"error": response.get("error") or f"the response ended with {kind}"})
        if kind in ("response.completed", "response.incomplete"):
            output = response.get("output") or ()
            for index, item in enumerate(() if self._output else output):
                self._item_done(index, item)
            if len(output) == len(self._output):  # These are the same items, and may have gained encrypted content.
                pairs = zip(output, self._output, strict=True)
                self._output = [last | {name: own[name] for name in own.keys() & {"call_id"}} for last, own in pairs]
            else:
                self._output = [{**item} for item in output] or self._output
            if kind == "response.incomplete" or response.get("status") == "incomplete":
                self.cause = Cause(text_in(value_in(response, "incomplete_details", "reason")))
                self.completed(_REASONS.get(self.cause.reason, UNKNOWN))
            else:
                self.completed("refusal" if self._refused else "stop")
            self.finished = True

    def _count(self, usage: dict[str, Any]) -> None:
        counts = usage_of(
            count_in(usage, "input_tokens"),
            count_in(usage, "output_tokens"),
            count_in(usage, "output_tokens_details", "reasoning_tokens"),
            count_in(usage, "input_tokens_details", "cached_tokens"),
            count_in(usage, "input_tokens_details", "cache_write_tokens"),
            cost_of(usage),
        )
        self.set_usage(counts)


def _is_for_caller(item: dict[str, Any]) -> bool:
    kind, is_in_container = item["type"], value_in(item, "environment", "type") == "container_reference"
    is_marked = item.get("execution") == "client" and kind.endswith("_call")
    return kind in _CALLERS_TOOLS or is_marked or (kind == "shell_call" and not is_in_container)


def _name_of(item: dict[str, Any]) -> Any:
    return item.get("name") or item["type"].removesuffix("_call")


def _arguments_of(item: dict[str, Any]) -> Any:
    given = [item[name] for name in ("arguments", "input") if name in item]
    return given[0] if given else without(item, (*_OF_ANY_ITEM, *_OUTCOMES, "error"))
