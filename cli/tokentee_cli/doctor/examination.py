"""Runs the checks and prints each finding as it comes."""

import math
from collections import Counter
from collections.abc import Awaitable

import aiohttp
import typer
from yarl import URL

from tokentee_cli.doctor import streams
from tokentee_cli.doctor.access import access
from tokentee_cli.doctor.cors import cors
from tokentee_cli.doctor.findings import Failure, Finding, Verdict, show
from tokentee_cli.doctor.system import system
from tokentee_cli.doctor.target import Target
from tokentee_core.errors import SettingsError
from tokentee_gateway.api.probe import LONGEST


class _Report:
    def __init__(self) -> None:
        self.verdicts: Counter[Verdict] = Counter()

    def add(self, topic: str, finding: Finding) -> None:
        self.verdicts[finding.verdict] += 1
        show(topic, finding)

    async def check(self, topic: str, check: Awaitable[Finding]) -> None:
        try:
            self.add(topic, await check)
        except Failure as failure:
            self.add(topic, failure.finding)


async def examine(url: str, key: str | None, origin: str | None, seconds: int | None) -> bool:
    """Whether no check failed."""
    url = str(_address("The URL", url)).rstrip("/")
    origin = origin and str(_address("--origin", origin).origin())
    if key and not key.isprintable():
        raise SettingsError("TOKENTEE_API_KEY holds a control character.")
    report = _Report()
    async with aiohttp.ClientSession() as session:
        try:
            await _run_checks(Target(session, url, key), origin, seconds, report)
        except Failure as failure:
            report.add("gateway", failure.finding)
    typer.echo(f"\nFailures: {report.verdicts['FAIL']}. Warnings: {report.verdicts['warn']}.")
    return not report.verdicts["FAIL"]


async def _run_checks(target: Target, origin: str | None, seconds: int | None, report: _Report) -> None:
    echo = await target.echo({"Last-Event-ID": streams.LAST_EVENT_ID})
    report.add("gateway", Finding("ok", f"It answers at {target.url}."))
    await report.check("access", access(target))
    report.add("Last-Event-ID", streams.last_event_id(echo))
    report.add("query string", streams.query_string(echo))
    report.add("compression", streams.compression(echo))
    await report.check("CORS", cors(target, origin))
    await report.check("large bodies", streams.large_body(target))
    # The query string is how a probe is told to stay open.
    if echo.start.has_query:
        await report.check("buffering", streams.buffering(target))
        heartbeat = echo.start.heartbeat
        await report.check(
            "silence", streams.silence(target, heartbeat, seconds or min(math.floor(heartbeat) + 1, LONGEST))
        )
    else:
        report.add("buffering", Finding("skip", "This and the check of silence need the query string."))
    for topic, finding in await system(target):
        report.add(topic, finding)


def _address(name: str, text: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.user or url.query_string or url.fragment:
        raise SettingsError(f"{name} must look like https://example.com, with no login and no query string.")
    return url
