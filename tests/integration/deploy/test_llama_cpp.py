"""Continues an answer on a real llama.cpp server. Opt in by naming the program and a chat model in GGUF:

LLAMA_SERVER=llama-server GGUF=model.gguf make test-slow ARGS="-s tests/integration/deploy/test_llama_cpp.py"
"""

import os
import signal

import pytest

from tests.support.api import types_of
from tests.support.processes import Process, free_port, until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif(not {"LLAMA_SERVER", "GGUF"} <= os.environ.keys(), reason="set LLAMA_SERVER and GGUF"),
]


@pytest.mark.parametrize("method", ["prefill", "continue_final_message"])
async def test_an_answer_goes_on_after_its_worker_is_killed(start, tmp_path, method):
    port, messages = free_port(), [{"role": "user", "content": "Tell a long story about a lighthouse."}]
    stack = await start(upstream_url=f"http://127.0.0.1:{port}/v1", upstream_continuation=method)
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["GGUF"], "--port", port, "--threads", 1]
    server, request = stack.own(Process(command, tmp_path)), {"messages": messages, "temperature": 0, "max_tokens": 150}
    await until(lambda: "server is listening" in server.output or not server.alive, 120)
    whole = (await stack.api.finished(await stack.api.submit(request)))["text"]

    stream = await stack.api.open(task := await stack.api.submit(request))
    await stream.until(lambda _: len(stream.text) > 150, 120)
    stack.workers[0].signal(signal.SIGKILL)
    await stack.add_worker()
    await stream.until("waiting")
    first = stream.text
    events, task = await stream.rest(120), await stack.api.get(task)

    assert ("snapshot" in types_of(events), task["status"], task["continued"]) == (False, "completed", 1)
    assert task["text"] == stream.text and stream.text.startswith(first) and len(stream.text) > len(first) + 100
    assert whole.startswith(stream.text[: len(first) + 20])
    print("\nContinued:", repr(f"{first}|{stream.text[len(first) :]}"), "\nUninterrupted:", repr(whole))
