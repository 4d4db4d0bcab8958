"""A FastAPI route for an agent of each of three frameworks. The answer outlives the request, and Stop reaches it.

OPENAI_API_KEY=... uvicorn examples.agents:app --port 8001
curl -X POST 'http://127.0.0.1:8001/pydantic-ai/chat-1?question=When+is+high+tide+in+Oslo'
tokentee watch --channel chat-1
"""

from contextlib import asynccontextmanager

import agents
import pydantic_ai
from fastapi import FastAPI
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import tokentee
from tokentee.adapters import stream_langgraph, stream_openai_agents, stream_pydantic_ai

MODEL = "gpt-4o"
client = tokentee.AsyncClient()


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with client:  # Leaving it waits for the answers that still run.
        yield


app = FastAPI(lifespan=lifespan)


async def tide(port: str) -> str:
    """The time of high tide."""
    print("Looking up", port, flush=True)
    return "noon"


pydantic_agent = pydantic_ai.Agent(f"openai-chat:{MODEL}", tools=[tide])


@app.post("/pydantic-ai/{chat}")
async def ask_pydantic_ai(chat: str, question: str):
    task = await client.run(stream_pydantic_ai(pydantic_agent, question), channel=chat)
    return {"taskId": task.task_id, "eventsUrl": task.events_url}


openai_agent = agents.Agent(name="pilot", model=MODEL, tools=[agents.function_tool(tide)])


@app.post("/openai-agents/{chat}")
async def ask_openai_agents(chat: str, question: str):
    task = await client.run(stream_openai_agents(openai_agent, question), channel=chat)
    return {"taskId": task.task_id, "eventsUrl": task.events_url}


chat_model = ChatOpenAI(model=MODEL, stream_usage=True).bind_tools([tide])


async def call_model(state: MessagesState):
    return {"messages": [await chat_model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node("model", call_model).add_node("tools", ToolNode([tide]))
graph = (
    builder.add_edge(START, "model")
    .add_conditional_edges("model", tools_condition)
    .add_edge("tools", "model")
    .compile()
)


@app.post("/langgraph/{chat}")
async def ask_langgraph(chat: str, question: str):
    task = await client.run(stream_langgraph(graph, {"messages": [question]}), channel=chat)
    return {"taskId": task.task_id, "eventsUrl": task.events_url}
