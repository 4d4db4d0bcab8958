"""A chat backend. It holds the API key, runs tools and saves answers; the text goes from tokentee to the browser."""

import hashlib
import json
import os
import secrets
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import BackgroundTasks, Body, Cookie, Depends, FastAPI, HTTPException, Request, Response

from tokentee.client import ApiError, AsyncClient, InvalidWebhook, Task, verify_webhook

MODEL = os.environ.get("MODEL", "demo")
WEBHOOK_SECRET = os.environ["TOKENTEE_WEBHOOK_SECRET"]
MOST_STEPS = 5
COUNT_WORDS = {
    "name": "count_words",
    "description": "Counts the words in a text.",
    "parameters": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
}

tokentee = AsyncClient()
database = sqlite3.connect("answers.db")
database.execute("CREATE TABLE IF NOT EXISTS answers (task_id PRIMARY KEY, channel, msg_id, step, status, text, at)")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with tokentee:
        yield


app = FastAPI(lifespan=lifespan)


def visitor_channel(response: Response, visitor: Annotated[str | None, Cookie()] = None) -> str:
    """Anyone may chat, each browser in a channel of its own. Your sign-in goes here."""
    if not visitor:
        response.set_cookie("visitor", visitor := secrets.token_urlsafe(), httponly=True, samesite="strict")
    return hashlib.sha256(visitor.encode()).hexdigest()


Channel = Annotated[str, Depends(visitor_channel)]


@app.post("/token")
async def token(channel: Channel) -> dict[str, str]:
    """Without the `submit` scope, only this backend decides what the model is asked."""
    minted = await tokentee.mint_token(channel=channel, scopes=["read", "cancel"])
    return {"channel": channel, "token": minted.token}


@app.post("/chat", status_code=202)
async def chat(
    channel: Channel,
    prompt: Annotated[str, Body()],
    msg_id: Annotated[str, Body(alias="msgId")],
    background: BackgroundTasks,
) -> None:
    messages = [{"role": "user", "content": prompt}]
    try:
        task = await submit(messages, channel, msg_id, step=0)
    except ApiError as error:
        raise HTTPException(error.status, error.message) from None
    background.add_task(tool_loop, task, messages, channel)


async def submit(messages: list[dict[str, Any]], channel: str, msg_id: str, step: int) -> Task:
    request = {"model": MODEL, "messages": messages, "tools": [{"type": "function", "function": COUNT_WORDS}]}
    if step == MOST_STEPS - 1:
        request["tool_choice"] = "none"
    return await tokentee.submit(request, channel=channel, msg_id=msg_id, step=step)


async def tool_loop(task: Task, messages: list[dict[str, Any]], channel: str) -> None:
    """The steps share a msgId, so they fill one bubble, and a Stop between two of them cancels the next."""
    for step in range(1, MOST_STEPS):
        task = await tokentee.wait(task)
        if task.status != "completed" or not task.tool_calls:
            return
        calls = [
            {"id": call.call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in task.tool_calls
        ]
        messages.append({"role": "assistant", "content": task.text, "tool_calls": calls})
        messages += [
            {"role": "tool", "tool_call_id": call.call_id, "content": run_tool(call.name, call.arguments)}
            for call in task.tool_calls
        ]
        task = await submit(messages, channel, task.msg_id, step)


def run_tool(name: str, arguments: str) -> str:
    """A model's mistakes go back to it as the result, so that it can try again."""
    if name != "count_words":
        return f"There is no tool named {name}."
    try:
        return str(len(json.loads(arguments)["text"].split()))
    except ValueError, LookupError, TypeError, AttributeError:
        return 'The arguments must look like {"text": "..."}.'


@app.post("/webhook", status_code=204)
async def webhook(request: Request) -> None:
    """Comes for every finished task, watched or not, and may come twice."""
    try:
        task = verify_webhook(WEBHOOK_SECRET, request.headers, await request.body())
    except InvalidWebhook as error:
        raise HTTPException(401, str(error)) from None
    row = (task.task_id, task.channel, task.msg_id, task.step, task.status, task.text, task.created_at)
    with database:
        database.execute("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)", row)


@app.get("/answers")
async def answers(channel: Channel) -> dict[str, dict[str, str]]:
    """The saved bubbles by msgId, which outlast tokentee's own copies."""
    saved: dict[str, dict[str, str]] = {}
    query = "SELECT msg_id, status, text FROM answers WHERE channel = ? ORDER BY at, step"
    for msg_id, status, text in database.execute(query, [channel]):
        saved[msg_id] = {"status": status, "text": saved.get(msg_id, {}).get("text", "") + text}
    return saved
