"""examples/agents.py and the adapters, with the real frameworks against a scripted model."""

import json

import pytest

from tests.integration.access.credentials import KEY
from tests.integration.clients.helpers import serve_example
from tests.support.api import text_of
from tests.support.model import INPUT_TOKENS, NO_TRACING, OUTPUT_TOKENS, speaker
from tests.support.processes import until
from tokentee.adapters import stream_langgraph, stream_openai_agents, stream_pydantic_ai
from tokentee.client import Bubbles
from tokentee.client.events import decode_events
from tokentee.events import Data, Reasoning, ToolCallPart, ToolRun

every_framework = pytest.mark.parametrize("framework", ["langgraph", "pydantic-ai", "openai-agents"])


@pytest.fixture(scope="module")
def model_env(stack):
    env = {"OPENAI_BASE_URL": stack.upstream.url, "OPENAI_API_KEY": "unused", **NO_TRACING}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        yield env


@pytest.fixture(scope="module")
async def app(stack, model_env):
    return await serve_example(stack, "agents", {"TOKENTEE_URL": stack.api.url, "TOKENTEE_API_KEY": KEY})


async def ask(stack, app, framework):
    case = stack.upstream.case()
    async with stack.session.post(f"{app.url}/{framework}/{case.marker}", params={"question": case.marker}) as reply:
        return case, await reply.json()


def parts_in(events):
    (bubble,) = Bubbles().apply(decode_events([("", json.dumps(event), "") for event in events]))
    return bubble.parts


@every_framework
async def test_two_viewers_end_with_the_same_parts_although_one_reloads(stack, app, framework):
    case, task = await ask(stack, app, framework)
    staying = await stack.gateways[1].api.open(f"/v1/channels/{case.marker}/events")
    reloading = await stack.api.using(None).open(task["eventsUrl"])
    model = speaker(await case.call())
    model.text("Let me look. ")
    model.tool("c1", "tide", '{"port":"Oslo"}')
    model.finish()
    model = speaker(await case.call(1))
    model.text("It is ")
    await reloading.until_text("Let me look. It is ")
    reloading.close()
    model.text("at noon.")
    model.finish()

    resumed = reloading.events + await stack.api.events(task, reloading.events[-1]["id"])
    done = await staying.until("done")
    assert parts_in(resumed) == parts_in(staying.events)
    assert (await stack.api.get(task))["parts"] == [
        {"type": "text", "text": "Let me look. "},
        {"type": "tool_run", "callId": "c1", "name": "tide", "arguments": '{"port":"Oslo"}', "result": "noon"},
        {"type": "text", "text": "It is at noon."},
    ]
    assert [done["status"], done["model"], text_of(resumed)] == ["completed", "m", "Let me look. It is at noon."]
    assert done["usage"] == {"inputTokens": 2 * INPUT_TOKENS, "outputTokens": 2 * OUTPUT_TOKENS, "totalTokens": 70}
    staying.close()


@every_framework
@pytest.mark.parametrize("earlier_calls", [0, 1])
async def test_stop_closes_the_models_socket_runs_no_later_tool_and_leaves_usage(stack, app, framework, earlier_calls):
    case, task = await ask(stack, app, framework)
    viewer = await stack.api.open(task)
    if earlier_calls:
        model = speaker(await case.call())
        model.tool("c1", "tide", '{"port":"Oslo"}')
        model.finish()
    model = speaker(await case.call(earlier_calls))
    model.text("I will look at Bergen now.")
    model.tool("c2", "tide", '{"port":"Bergen"}')
    await viewer.until("delta")

    stopped = await stack.gateways[1].api.cancel(task)

    await model.call.wait_closed()
    model.finish()
    _, other = await ask(stack, app, framework)  # By the time that this is answered, a tool would have run.
    await stack.api.cancel(other)
    assert ("Bergen" in app.output, len(case.calls), stopped["usage"]["estimated"]) == (False, earlier_calls + 1, True)
    assert stopped["usage"]["inputTokens"] > 0
    assert stopped["usage"]["outputTokens"] > earlier_calls * OUTPUT_TOKENS
    assert "Traceback" not in app.output


@every_framework
async def test_a_models_refusal_fails_the_task_with_its_cause(stack, app, framework):
    case, task = await ask(stack, app, framework)
    (await case.call()).reply(400, {"error": {"message": "No such port."}})
    message = (await stack.api.finished(task))["error"]["message"]
    assert (message.endswith("Error (400)."), "port" in message) == (True, False)
    await until(lambda: f"the run of task {task['eventsUrl'].split('/')[3]}" in app.output)
    assert "No such port." in app.output


def tide(port: str) -> str:
    """The time of high tide."""
    return "noon"


def pausing_langgraph():
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition
    from langgraph.types import Command, interrupt

    def guarded(port: str) -> str:
        """The time of high tide."""
        return tide(port) if interrupt({"name": "tide"}) else "denied"

    async def call_model(state):
        return {"messages": [await ChatOpenAI(model="m").ainvoke(state["messages"])]}

    guarded.__name__, config = "tide", {"configurable": {"thread_id": "t"}}
    builder = StateGraph(MessagesState).add_node("model", call_model).add_node("tools", ToolNode([guarded]))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    graph = builder.compile(InMemorySaver())
    return (
        lambda question: stream_langgraph(graph, {"messages": [question]}, config),
        lambda: stream_langgraph(graph, Command(resume=True), config),
    )


def pausing_pydantic_ai():
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool

    results = []
    agent = Agent("openai-chat:m", tools=[Tool(tide, requires_approval=True)], output_type=[str, DeferredToolRequests])
    approved = DeferredToolResults(approvals={"c1": True})
    return (
        lambda question: stream_pydantic_ai(agent, question, on_result=results.append),
        lambda: stream_pydantic_ai(agent, message_history=results[0].all_messages(), deferred_tool_results=approved),
    )


def pausing_openai_agents():
    from agents import Agent, function_tool

    results, agent = [], Agent(name="pilot", model="m", tools=[function_tool(tide, needs_approval=True)])

    def approve():
        state = results[0].to_state()
        state.approve(*results[0].interruptions)
        return stream_openai_agents(agent, state)

    return lambda question: stream_openai_agents(agent, question, on_result=results.append), approve


@pytest.mark.parametrize("pausing", [pausing_langgraph, pausing_pydantic_ai, pausing_openai_agents])
async def test_an_agent_pauses_for_approval_and_goes_on_in_the_next_step(stack, client, model_env, pausing):
    (begin, approve), case = pausing(), stack.upstream.case()
    task = await client.run(begin(case.marker), channel=case.marker, msg_id="m")
    model = speaker(await case.call())
    model.tool("c1", "tide", '{"port":"Oslo"}')
    model.finish()
    paused = await client.wait(task)
    assert (paused.status, paused.finish_reason, paused.tool_calls) == ("completed", "paused", [])
    (approval,) = paused.data
    assert (approval.name, approval.data.get("value", approval.data)["name"]) == ("approval", "tide")

    task = await client.run(approve(), channel=case.marker, msg_id="m", step=1)
    model = speaker(await case.call(1))
    model.text("At noon.")
    model.finish()
    run, _ = (done := await client.wait(task)).parts
    assert (run.call_id, run.result, done.text, done.finish_reason) == ("c1", "noon", "At noon.", "stop")


async def test_pydantic_ai_keeps_private_tools_private_and_leaves_external_ones_to_the_caller(client):
    from pydantic_ai import Agent, CallDeferred, DeferredToolRequests, Tool
    from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

    async def model(messages, info):
        yield {0: DeltaThinkingPart(content="hm")}
        yield {
            at: DeltaToolCall(name, '{"port":"Oslo"}', tool_call_id=name)
            for at, name in enumerate(("secret", "locate"), 1)
        }

    def locate(port: str):
        raise CallDeferred

    tools = [Tool(tide, name="secret", ui_visibility="private"), locate]
    agent = Agent(FunctionModel(stream_function=model), tools=tools, output_type=[str, DeferredToolRequests])
    task = await client.wait(await client.run(stream_pydantic_ai(agent, "Where?")))
    assert task.parts == [Reasoning("hm"), ToolCallPart("locate", "locate", '{"port":"Oslo"}')]
    assert task.finish_reason == "tool_calls"


async def test_langgraph_shows_reasoning_custom_events_and_failed_tools_but_not_a_routers_text(client):
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.config import get_stream_writer
    from langgraph.graph import START, MessagesState, StateGraph

    def answer(state):
        get_stream_writer()({"done": 1})
        said = AIMessage([{"type": "reasoning", "reasoning": "hm"}], tool_calls=[{"id": "c", "name": "f", "args": {}}])
        return {"messages": [said, ToolMessage("broke", tool_call_id="c", status="error")]}

    builder = StateGraph(MessagesState).add_node("router", lambda _: {"messages": [AIMessage("go left")]})
    graph = builder.add_node("answer", answer).add_edge(START, "router").add_edge("router", "answer").compile()
    task = await client.wait(await client.run(stream_langgraph(graph, {"messages": ["Hi"]}, nodes=["answer"])))
    assert task.parts == [Data("custom", {"done": 1}), Reasoning("hm"), ToolRun("c", "f", "{}", error="broke")]
