"""Streams through a framework that has a transport: one answer to its end, and one that it stops at its first word.

The arguments are the framework and the two questions. The environment has the base URL and the key.
"""

import asyncio
import sys
from contextlib import aclosing

import tokentee


async def langchain(question):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", http_client=tokentee.http_client(), http_async_client=tokentee.async_http_client())
    async for chunk in model.astream(question):
        yield chunk.text


async def pydantic(question):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(OpenAIChatModel("m", provider=OpenAIProvider(http_client=tokentee.async_http_client())))
    async with agent.run_stream(question) as run:
        async for text in run.stream_text(delta=True, debounce_by=None):
            yield text


async def agents(question):
    from agents import Agent, Runner, set_default_openai_api, set_default_openai_client
    from openai import AsyncOpenAI

    set_default_openai_api("chat_completions")
    set_default_openai_client(AsyncOpenAI(http_client=tokentee.async_http_client()), use_for_tracing=False)
    async for event in Runner.run_streamed(Agent(name="pilot", model="m"), question).stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            yield event.data.delta


async def main(stream, finishing, stopped):
    print("answered:", "".join([text async for text in stream(finishing)]), flush=True)

    async def read():
        async with aclosing(stream(stopped)) as texts:
            async for text in texts:
                if text:
                    begun.set()

    begun = asyncio.Event()
    reading = asyncio.create_task(read())
    await begun.wait()
    reading.cancel()
    await asyncio.Event().wait()  # The call has to be stopped by the cancel, and not by this process's end.


if __name__ == "__main__":
    asyncio.run(main(globals()[sys.argv[1]], *sys.argv[2:]))
