"""Writes one call's answer step by step, in the API that the call has used. The chunks are model-written."""

from tests.support.samples import chat, named, response, sse

NO_TRACING = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}
INPUT_TOKENS, OUTPUT_TOKENS = 30, 5


def speaker(call):
    return (_Responses if call.target.endswith("/responses") else _Chat)(call)


class _Chat:
    def __init__(self, call):
        self.call, self._calls = call, 0
        self._write(chat(role="assistant", content=""))

    def _write(self, chunk):
        about = {"id": f"chatcmpl-{id(self)}", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        self.call.write(sse(about | chunk))

    def text(self, text):
        self._write(chat(content=text))

    def tool(self, call_id, name, arguments):
        opening = {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        for piece in (opening, *({"function": {"arguments": part}} for part in (arguments[:3], arguments[3:]))):
            self._write(chat(tool_calls=[{"index": self._calls} | piece]))
        self._calls += 1

    def finish(self):
        self._write(chat("tool_calls" if self._calls else "stop"))
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        self._write({"choices": [], "usage": usage | {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}})
        self.call.write(sse("[DONE]"))
        self.call.end()


class _Responses:
    def __init__(self, call):
        self.call, self._output, self._number = call, [], 0
        self._whole = {"id": f"resp_{id(self)}", "object": "response", "created_at": 1, "model": "m", "tools": []}
        self._whole |= {"tool_choice": "auto", "parallel_tool_calls": True, "output": []}
        self._write("created", response=self._whole | {"status": "in_progress"})

    def _write(self, kind, **fields):
        self._number += 1
        self.call.write(named(sse(response(kind, **fields, sequence_number=self._number))))

    def _add(self, **item):
        self._output.append(item | {"id": f"item_{id(self)}_{len(self._output)}", "status": "completed"})
        self._write("output_item.added", output_index=len(self._output) - 1, item=self._output[-1])

    def text(self, text):
        if not self._output:
            self._add(
                type="message", role="assistant", content=[{"type": "output_text", "text": "", "annotations": []}]
            )
        self._output[0]["content"][0]["text"] += text
        where = {"item_id": self._output[0]["id"], "output_index": 0, "content_index": 0}
        self._write("output_text.delta", **where, delta=text, logprobs=[])

    def tool(self, call_id, name, arguments):
        self._add(type="function_call", call_id=call_id, name=name, arguments=arguments)

    def finish(self):
        for index, item in enumerate(self._output):
            self._write("output_item.done", output_index=index, item=item)
        usage = {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        self._write("completed", response=self._whole | {"status": "completed", "output": self._output, "usage": usage})
        self.call.end()
