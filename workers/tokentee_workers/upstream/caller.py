"""Calls one upstream: builds its requests, and turns its refusals into errors."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import msgspec
from multidict import CIMultiDict

from tokentee.events import Error
from tokentee_core.announcement import Announcement
from tokentee_core.concurrency import yield_after_bulk
from tokentee_core.config.overrides import merge, output_limit, override, override_params, system_prompt
from tokentee_core.config.upstream import Upstream
from tokentee_core.store.records import Claim, Job, StopCall
from tokentee_core.usage import estimate_output
from tokentee_workers.failure import Failure, cannot_go_on, from_status
from tokentee_workers.providers import providers
from tokentee_workers.providers.base.look_up import LookUp
from tokentee_workers.providers.base.provider import Provider
from tokentee_workers.providers.base.remote_tools import has_remote_tools
from tokentee_workers.providers.base.values import without
from tokentee_workers.upstream.body_reader import BodyReader
from tokentee_workers.upstream.breaker import Breaker
from tokentee_workers.upstream.client import HttpClient, Request
from tokentee_workers.upstream.connector import Connector
from tokentee_workers.upstream.endpoint import Endpoint
from tokentee_workers.upstream.quotes import without_quotes
from tokentee_workers.upstream.read_scheduler import ReadScheduler

log = logging.getLogger(__name__)

MOST_ERROR_BYTES = 1 << 16
LONGEST_MESSAGE, LONGEST_CODE = 2000, 200
SHORT_CALL = 10
"""The seconds that a stop call or the body of an error may take."""
SHORTEST_HIDDEN_TEXT = 12


class Changes(NamedTuple):
    """What a pass-through changes in its reply, besides hiding things."""

    drops_usage: bool = False
    """The request asks for a report of usage that its caller has not asked for."""
    message_id: str = ""


class Prepared(NamedTuple):
    """What there is to know of a call besides its request, which is dropped early."""

    kind: type[Provider]
    """It reads the reply."""
    stop_call: StopCall | None
    """For a call that outlives its connection. Its path is not known yet."""
    changes: Changes
    may_repeat: bool
    """Whether it can be made again although it may have reached the upstream."""
    fits_prefill: bool = False

    def is_safe_after(self, failure: Failure) -> bool:
        # A call that outlives its connection may be starting a run, unless the upstream answered with an error.
        may_be_running = self.stop_call and not self.stop_call.path and failure.status is None
        return failure.refused or (self.may_repeat and not may_be_running)


class Caller:
    """Raises SettingsError if the upstream's settings cannot work."""

    def __init__(self, upstream: Upstream, scheduler: ReadScheduler) -> None:
        self.upstream = upstream
        self._endpoint = endpoint = Endpoint(upstream)
        self.provider = endpoint.provider
        self.is_repeatable = not self.provider.has_side_effects if upstream.restart is None else upstream.restart
        """Whether a call that may have reached the upstream can be made again."""
        connector = Connector(endpoint.origin, endpoint.proxy, endpoint.tls, upstream.connect_timeout)
        self._client = HttpClient(connector, scheduler)
        self.redact, self.params = endpoint.redact, endpoint.params
        self.breaker = Breaker()
        self.system = system_prompt(upstream.system, upstream.overrides)
        settings = without(upstream.defaults | upstream.overrides, ["model"])
        settings |= dict.fromkeys(("system", "instructions"), self.system) if self.system else {}
        self.set_by_operator = frozenset(name for route in self.provider.routes for name in route.adapt(settings))
        """The request fields whose values the holder of a token must not learn."""
        texts = sorted(set(_spellings_in(settings)), key=len, reverse=True)
        self._operators_texts = re.compile("|".join(map(re.escape, texts)) or "(?!)")

    def announcement(self) -> Announcement:
        model = self.upstream.overrides.get("model") or self.upstream.defaults.get("model")
        # A server in front of several providers passes one kind's fields on under another kind.
        choice_fields = [name for each in providers().values() for name in each.choice_fields]
        return Announcement(
            kind=self.upstream.kind,
            params=self._endpoint.params,
            model=model if isinstance(model, str) else None,
            fingerprint=self.upstream.fingerprint,
            choice_fields=[] if self.provider.takes_any_request else choice_fields,
            chat=self.provider.chat,
            concurrency=self.upstream.concurrency,
            output_limit=output_limit(self.upstream.overrides),
            routes=list(self.provider.routes),
            dialects={route.api: providers()[route.api].dialect for route in self.provider.routes},
        )

    async def prepare(self, claim: Claim, text_so_far: str = "") -> tuple[Request, Prepared]:
        upstream, endpoint, job, call = self.upstream, self._endpoint, claim.job, claim.job.call
        params = job.params and override_params(job.params, upstream.overrides)
        kind, request = providers()[call.route.api] if call else self.provider, msgspec.json.decode(job.request)
        await yield_after_bulk(len(job.request))
        body, written = self._body(kind, request, job), endpoint.written_endpoint(params)
        parts = kind.pass_on(upstream, body, call, written) if call else kind.request(upstream, body, written)
        fits_prefill = bool(kind.prefill and kind.prefill.fits(parts.body))
        if text_so_far:
            if not (kind.prefill and fits_prefill and upstream.continuation):
                raise cannot_go_on()
            tokens = round(estimate_output(text_so_far.encode()))
            parts = parts._replace(body=kind.prefill.request(parts.body, text_so_far, tokens, upstream.continuation))
        fallback = None if upstream.name == job.about.upstream else upstream.name
        stop_call = None if parts.stop_body is None else StopCall(params, "", parts.stop_body, fallback)
        method = call.route.method if call else "POST"
        data = msgspec.json.encode(parts.body) if method == "POST" else b""
        await yield_after_bulk(len(data))
        reader = LookUp if call and call.route.role != "generate" else kind
        may_repeat = bool(upstream.restart) or (
            self.is_repeatable and not (reader.generates and has_remote_tools(parts.body))
        )
        changes = Changes(parts.adds_usage, kind.message_id_for(parts.body, claim.task_id.decode()))
        url, headers = endpoint.url(params, parts.path), self._headers(kind, claim)
        request = Request(url, headers, data, may_repeat and not stop_call, method)
        return request, Prepared(reader, stop_call, changes, may_repeat, fits_prefill)

    def reattach(self, claim: Claim, run: StopCall) -> tuple[Request, Prepared]:
        kind = providers()[claim.job.call.route.api] if claim.job.call else self.provider
        url = self._endpoint.url(run.params, kind.replay_path(run.path))
        return Request(url, self._headers(kind, claim), b"", True, "GET"), Prepared(kind, run, Changes(), True)

    def _body(self, kind: type[Provider], request: dict[str, Any], job: Job) -> dict[str, Any]:
        """The request with all that the operator sets."""
        call, defaults, overrides = job.call, self.upstream.defaults, self.upstream.overrides
        if call:
            defaults, overrides = call.route.adapt(defaults), call.route.adapt(overrides)
            request = without(request, kind.echo_options) if call.by_token and self.set_by_operator else request
        body = override(merge(defaults, request), overrides)
        if (system := self.system or job.system) and (not call or call.route.role == "generate"):
            body = kind.with_system(body, system)
        return dict(body)

    def _headers(self, kind: type[Provider], claim: Claim) -> CIMultiDict[str]:
        """The operator's win over the caller's, except that lists of beta features add up."""
        job = claim.job
        headers, given = (
            CIMultiDict(kind.headers(claim.task_id.decode(), job)),
            job.call.headers if job.call else {},
        )
        headers.update(given | ({"traceparent": job.traceparent} if job.traceparent else {}))
        headers.update(self._endpoint.headers)
        for name, value in given.items():
            if name.endswith("-beta") and headers[name] != value:
                headers[name] += "," + value
        return headers

    def hide(self, text: str) -> str:
        """Removes the texts in the upstream's defaults and overrides, such as a system prompt."""
        return self._operators_texts.sub("[removed]", text)

    def without_refused_field(self, request: Request, failure: Failure) -> Request | None:
        """Returns None unless the upstream has refused a field that the provider added and can do without."""
        named = [name for name in self.provider.optional_fields if name in failure.message]
        if failure.status not in (400, 422) or not (named and request.body):
            return None
        body = msgspec.json.decode(request.body, type=dict[str, msgspec.Raw])
        plainer = without(body, named)
        if any(name.encode() in bytes(plainer.get("messages", b"")) for name in named):
            messages = msgspec.json.decode(plainer["messages"])
            plainer["messages"] = [without(each, named) if isinstance(each, dict) else each for each in messages]
        data = msgspec.json.encode(plainer)
        return request._replace(body=data) if len(data) < len(request.body) else None

    @asynccontextmanager
    async def post(self, request: Request, on_send: Callable[[], None]) -> AsyncIterator[BodyReader]:
        """Raises Failure unless the upstream answers with a 2xx."""
        async with self._client.post(request, on_send) as reader:
            del request  # It may be megabytes, and this frame lasts as long as the answer.
            if reader.response.status < 300:
                yield reader
                return
            failure = await self._refusal(reader)
        raise failure

    async def _refusal(self, reader: BodyReader) -> Failure:
        body, response = bytearray(), reader.response

        def consume(data: bytes, _: float) -> bool:
            body.extend(data)
            return len(body) >= MOST_ERROR_BYTES

        with suppress(Failure, TimeoutError):  # The status says enough, even if its body is cut.
            async with asyncio.timeout(SHORT_CALL):
                await reader.run(consume)
        failure = from_status(response.status, response.headers, body.decode(errors="replace"))
        failure.reply = response.headers, bytes(body)
        if response.status in (404, 405):
            failure.message += (
                f" (If the request is right, check the upstream's url: write it like {self.provider.example_url},"
                " or give the whole endpoint.)"
            )
        elif response.status == 401:
            failure.message += " (Check the upstream's key.)"
        return failure

    def error(self, failure: Failure, request: Request | None) -> Error:
        """Returns what viewers may see. The message is shortened last, so that no key is cut in two and missed."""
        message = self.hide(self.redact(failure.message[:MOST_ERROR_BYTES]))
        code = failure.upstream_code and self._endpoint.redact(failure.upstream_code[:MOST_ERROR_BYTES])[:LONGEST_CODE]
        message = without_quotes(message[:LONGEST_MESSAGE], request.body if request else b"")
        return Error(failure.code, message, failure.status, code)

    async def stop(self, stop_call: StopCall) -> bool:
        """Makes the upstream's stop call. Returns False if it is worth trying again."""
        try:
            url = self._endpoint.url(stop_call.params, stop_call.path)
            request = Request(url, self._endpoint.headers, msgspec.json.encode(stop_call.body), is_repeatable=False)
            async with asyncio.timeout(SHORT_CALL), self._client.post(request) as reader:
                status = reader.response.status
        except Failure, TimeoutError:
            return False
        if status >= 300:
            fields = {"upstream": self.upstream.name, "status": status}
            log.warning("an upstream refused a stop call", extra={"fields": fields})
        return status < 500 and status not in (408, 429)


def _spellings_in(value: Any) -> Iterator[str]:
    """Each longer text in some JSON, as it is, as JSON escapes it, and line by line."""
    if isinstance(value, str):
        spellings = (value, msgspec.json.encode(value).decode()[1:-1], *value.splitlines())
        yield from (text for text in spellings if len(text) >= SHORTEST_HIDDEN_TEXT)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _spellings_in(item)
