"""The manual's snippets work, and its links lead somewhere."""

import asyncio
import re
import shutil
import sys
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.browser import chromium
from tests.support.manual import CLIENT, blocks
from tests.support.processes import ROOT, Process, free_port, need
from tests.support.stack import Stack
from tokentee_cli import demo

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = [page for page in PAGES if page.parent.name != "examples"]  # The examples have tests of their own.
KEY = "k" * 32
AROUND_THE_READMES_AGENT = """
import asyncio, tokentee
from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import MessagesState, StateGraph
from tokentee.adapters import stream_langgraph

async def answer(state):
    return {"messages": [await GenericFakeChatModel(messages=iter(["At noon."])).ainvoke(state["messages"])]}

async def main():
    graph, input = StateGraph(MessagesState).add_node(answer).set_entry_point("answer").compile(), {"messages": ["Hi"]}
    async with tokentee.AsyncClient() as client:
        %s
        assert (await client.wait(task)).text == "At noon."

asyncio.run(main())
"""


def programs():
    """A page's shell blocks share their variables, so they are one program, apart from those that need a key."""
    for page in MANUAL:
        shell = blocks("sh", page)
        joined = ["".join(block for block in shell if ("API_KEY" in block) == has_key) for has_key in (False, True)]
        for language, codes in {"sh": joined, "python": blocks("python", page), "js": blocks("js", page)}.items():
            for number, code in enumerate(filter(None, codes)):
                yield pytest.param(language, code, id=f"{page.stem}-{language}-{number}")
    yield pytest.param("python", AROUND_THE_READMES_AGENT % tuple(blocks("py", ROOT / "README.md")), id="README-py")


@pytest.fixture(scope="module")
async def gateways(tmp_path_factory):
    """The address of one without keys and of one with, before a demo upstream that is quicker than usual."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "TOKENS_PER_SECOND", 70)
        async with (
            demo.demo_upstream() as url,
            Stack(tmp_path_factory.mktemp("open"), upstream_url=url) as keyless,
            Stack(tmp_path_factory.mktemp("keyed"), upstream_url=url, api_keys=f"acme:{KEY}") as keyed,
        ):
            yield keyless.api.url, keyed.api.url


@pytest.mark.parametrize(("language", "code"), list(programs()))
async def test_a_snippet_runs(gateways, tmp_path, language, code):
    has_key = "API_KEY" in code
    env = {"TOKENTEE_URL": gateways[has_key], "TOKENTEE_API_KEY": KEY * has_key, "OPENAI_API_KEY": "unused"}
    code = re.sub(r'"(tokentee-client|http://\S+/client.js)"', f'"{CLIENT.as_uri()}"', code)
    code = code.replace("seconds=20", "seconds=1")
    command = {
        "sh": ["bash", "-euo", "pipefail", "-c", f'PATH="{Path(sys.executable).parent}:$PATH"; eval "$0"'],
        "python": [sys.executable, "-c"],
        "js": [need("node"), "--input-type=module", "-e"],
    }[language]
    shutil.copy(ROOT / "README.md", tmp_path)

    process = Process([*command, code.replace("http://127.0.0.1:8000", gateways[has_key])], tmp_path, env)
    try:
        assert await process.exited(90) == 0, process.output
    finally:
        process.kill()

    assert not re.search(r'"error": ?\{|\bfailed\b.*upstream_', process.output)
    if re.search(r"curl|print\(|console\.log", code):
        assert process.output.strip()


async def test_the_tutorials_page_streams_and_stops_in_two_tabs(gateways, tmp_path):
    (source,), port = blocks("html", ROOT / "docs/tutorial.md"), free_port()
    (tmp_path / "index.html").write_text(source.replace("http://127.0.0.1:8000", gateways[0]))
    server = Process([sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port], tmp_path, port=port)
    try:
        await server.listening()
        async with chromium() as browser:
            tabs = [await browser.new_page() for _ in range(2)]
            await asyncio.gather(*(tab.goto(f"http://127.0.0.1:{port}") for tab in tabs))
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(demo, "TOKENS_PER_SECOND", 2)
                await tabs[0].dblclick("#ask")
                await expect(tabs[1].locator("pre")).to_have_text(
                    re.compile(r"(\[running\] This[\s\S]*){2}"), timeout=30_000
                )
                await tabs[1].click("#halt")
                await expect(tabs[0].locator("pre")).to_have_text(
                    re.compile(r"(\[cancelled\] This[\s\S]*){2}"), timeout=30_000
                )
    finally:
        server.kill()


async def test_the_example_of_a_test_passes(stack):
    (source,), defined = blocks("py", ROOT / "docs/contributing.md"), {}
    exec(source, defined)
    await defined["test_a_cancel_closes_the_call"](stack)


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks("toml", page)], ids=lambda page: page.stem)
async def test_a_worker_starts_with_a_pages_settings(start, page):
    toml = re.sub(r'(?m)^redis_url.*|key_env = "\w+"', "", "".join(blocks("toml", page)))
    toml = re.sub(r'secret_env = "\w+"', f'secret = "whsec_{"A" * 44}"', toml)
    stack = await start(gateways=0, toml=toml)
    assert stack.workers[0].alive


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    def leads_somewhere(name, anchor):
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.is_file() else []
        return target.exists() and anchor in [
            "",
            *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings),
        ]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []
