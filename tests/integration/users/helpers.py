import asyncio
import itertools
import json
from collections import Counter

from tests.integration.access.credentials import token
from tests.support.upstream import openai_chunk

_numbers = itertools.count()


def new_name(kind):
    return f"{kind}-{next(_numbers)}"


def page(stack, gateway=0, **claims):
    """A browser with a token, by default for a channel of its own."""
    return stack.gateways[gateway % len(stack.gateways)].api.using(token(**{"channel": new_name("chat")} | claims))


def spends(stack, input_tokens, output_tokens, **more):
    """A case whose every call reports this usage."""

    async def script(call):
        usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens, **more}
        call.write(openai_chunk({"content": "word"}, "stop"))
        call.write(b"data: %b\n\ndata: [DONE]\n\n" % json.dumps({"choices": [], "usage": usage}).encode())
        call.end()

    return stack.upstream.case(script)


async def try_submit(api, case, **fields):
    """The task, or the error with its `retryAfter`."""
    async with await api.request("POST", "/v1/tasks", json={"request": case.request, **fields}) as response:
        body = await response.json()
        return body if response.ok else body["error"] | {"retryAfter": int(response.headers.get("retry-after", 0))}


async def outcomes(submits):
    return Counter(reply.get("code", "admitted") for reply in await asyncio.gather(*submits))


async def usage_of(api, **query):
    status, reply = await api.call("GET", "/v1/usage", params=query)
    assert status == 200, reply
    return reply["usage"]
