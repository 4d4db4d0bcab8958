"""A Pydantic AI agent behind its own AG-UI adapter, with a tool that changes the shared state. Argument: its port."""

import sys

import uvicorn
from ag_ui.core import StateSnapshotEvent
from pydantic_ai import Agent, ToolReturn
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.routing import Route


async def tide(port: str):
    """The time of high tide."""
    return ToolReturn("noon", metadata=[StateSnapshotEvent(snapshot={"port": port})])


agent = Agent("openai-chat:m", tools=[tide])


async def run(request):
    return await AGUIAdapter.dispatch_request(request, agent=agent)


uvicorn.run(Starlette(routes=[Route("/", run, methods=["POST"])]), port=int(sys.argv[1]))
