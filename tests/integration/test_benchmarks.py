"""The benchmarks run, and they notice a wrong answer. Nothing here judges speed."""

import asyncio
import sys
from xml.etree import ElementTree

import pytest

from benchmarks.load import settle
from benchmarks.model import TOKENS
from benchmarks.providers import TOKEN_EVENTS, microseconds_per_token
from benchmarks.report import Step, run_steps
from benchmarks.systems import Tokentee
from benchmarks.viewer import WrongAnswer
from tests.support.processes import ROOT, clean_env
from tests.support.upstream import openai_chunk


async def bench(*arguments):
    """The rows of its Markdown table."""
    command = [sys.executable, "-m", "benchmarks", *arguments, "--small", "--markdown"]
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, env=clean_env(), stdout=asyncio.subprocess.PIPE)
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    head, _, *rows = (line[2:-2].split(" | ") for line in output.splitlines() if line.startswith("|"))
    return [dict(zip(head, row, strict=True)) for row in rows]


async def test_peers_gives_a_table_and_a_chart(tmp_path):
    rows = await bench("peers", "tabs", "--chart", str(tmp_path / "chart.svg"))
    assert {"tokentee", "sse-starlette"} <= {row["System"] for row in rows}
    labels = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    for row in rows:
        assert {row["System"], row["CPU µs/token"] + " µs"} <= labels


@pytest.mark.slow
async def test_interfaces_times_a_job_beside_a_bystander():
    (row,) = await bench("interfaces", "submit")
    for column in ("Bystander's token ms", "Its submit ms", "Gateway's peak MiB"):
        assert float(row[column].replace(",", "")) > 0


@pytest.mark.slow
async def test_publishing_is_measured_beside_a_relay():
    rows = await bench("publishing", "capacity")
    assert [(row["System"], row["Delivered"]) for row in rows] == [("tokentee", "all"), ("sse-starlette", "all")]


@pytest.mark.parametrize("name", TOKEN_EVENTS)
def test_each_kind_is_timed_on_events_that_it_reads(name):
    assert microseconds_per_token(name, 10) > 0


@pytest.mark.slow
async def test_scale_weighs_idle_viewers():
    rows = await bench("scale", "idle-viewers")
    assert [row["Watching"] for row in rows] == ["one task", "a channel each"]
    assert all(float(row["Gateway MiB"]) > 0 for row in rows)


@pytest.fixture(scope="module")
async def system():
    async with Tokentee() as started:
        yield started


async def watch_spoiled(system, numbers):
    """The load believes that it sent tokens 0 to 3, but these went out."""
    answer = await system.ask()
    viewer = await system.watch(answer)
    answer.sent_at.extend([0] * 4)
    for data in (openai_chunk({"content": TOKENS[number]}) for number in numbers):
        answer.transport.write(b"%x\r\n%b\r\n" % (len(data), data))
    return answer, viewer


async def test_a_right_answer_passes(system):
    answer, viewer = await watch_spoiled(system, [0, 1, 2, 3])
    answer.finish()
    await viewer.complete()
    assert viewer.tokens == 4


@pytest.mark.parametrize(
    ("numbers", "complaint"),
    [
        pytest.param([0, 2, 3], "came where token", id="lost"),
        pytest.param([0, 2, 1, 3], "came where token", id="reordered"),
        pytest.param([0, 1, 1, 2, 3], "came where token", id="repeated"),
        pytest.param([0, 1, 2], "after 3 of 4 tokens", id="last lost"),
    ],
)
async def test_a_wrong_answer_is_noticed(system, numbers, complaint):
    answer, viewer = await watch_spoiled(system, numbers)
    answer.finish()
    with pytest.raises(WrongAnswer, match=complaint):
        await viewer.complete()


async def test_tokens_that_never_come_count_as_missing(system):
    _, viewer = await watch_spoiled(system, [0, 1, 2])
    await viewer.has(3)
    assert await settle([viewer], 4, seconds=0.05) == 0.25


async def test_a_failed_step_is_reported_and_the_rest_still_run():
    async def wrong():
        yield {"Row": 1}
        raise WrongAnswer("a token is missing")

    tables, failures = await run_steps([Step("Table", "first", wrong), Step("Table", "second", wrong)])
    assert len(tables["Table"]) == 2
    assert failures[0] == "first failed: WrongAnswer('a token is missing')"
