"""Every route against every kind of credential."""

import itertools
import time

import pytest
from starlette.routing import Route

from tests.integration.access.credentials import ALL_SCOPES, KEY, METRICS_KEY, OLD_KEY, OTHER_KEY, refusal, token
from tokentee_core.config.settings import Settings
from tokentee_gateway.app import Gateway

KEYS = {"key", "second key"}
OF_A_TASK = ["read", "cancel", "publish"]
RIVALS = {"rival's key", "rival's token"}
INVALID = {
    "nothing",
    "wrong key",
    "key in the URL",
    "key as Basic",
    "metrics key",
    "expired token",
    "token not valid yet",
    "unsigned token",
    "HS512 token",
    "token signed by a rival",
    "token of no tenant",
}


def for_channel(*scopes):
    return KEYS | {"full token", "full token in the URL"} | {f"{scope} token" for scope in scopes if len(scopes) == 1}


def for_task(scope):
    return for_channel(scope) | {f"task's {scope} token"}


# Rivals get into a channel of the same name, but it is their own.
KEY_ONLY = KEYS | {"rival's key"}
GENERATING = [
    *(f"POST /v1/{path}" for path in ("chat/completions", "responses", "messages")),
    "POST /v1/proxy/{upstream}",
    "POST /v1/proxy/{upstream}/{path:path}",
]
LOOKING_UP = ["POST /v1/embeddings", "POST /v1/messages/count_tokens", "GET /v1/proxy/{upstream}/{path:path}"]
UPSTREAM_FOR = {
    "POST /v1/messages": "claude",
    "POST /v1/messages/count_tokens": "claude",
    "POST /v1/proxy/{upstream}": "own",
}
RULES = {
    "POST /v1/tasks": for_channel("submit") | RIVALS,
    "POST /v1/tasks/{taskId}/events": for_task("publish"),
    "GET /v1/tasks/{taskId}/status": for_task("publish"),
    # Each batch is refused by itself, inside a 200. test_publishing.py has those refusals.
    "POST /v1/events": for_task("publish")
    | RIVALS
    | {"other task's token", "other channel's token", "rival's token for the task"},
    "GET /v1/tasks": KEY_ONLY,
    "GET /v1/usage": KEY_ONLY,
    "GET /v1/usage/users": KEY_ONLY,
    "GET /v1/tasks/{taskId}/timeline": KEYS,
    "POST /v1/markdown": KEY_ONLY,
    "DELETE /v1/users/{user:path}": KEY_ONLY,
    "DELETE /v1/channels/{channel}": KEY_ONLY,
    "GET /v1/tasks/{taskId}": for_task("read"),
    "GET /v1/tasks/{taskId}/events": for_task("read"),
    "POST /v1/tasks/{taskId}/cancel": for_task("cancel"),
    "DELETE /v1/tasks/{taskId}": KEYS,
    "GET /v1/channels/{channel}": for_channel("read") | RIVALS,
    "GET /v1/channels/{channel}/events": for_channel("read") | RIVALS,
    "POST /v1/channels/{channel}/messages/{msgId}/cancel": for_channel("cancel") | RIVALS,
    "POST /v1/tokens": KEY_ONLY,
    "GET /v1/activity": KEY_ONLY,
    "GET /v1/upstreams": KEY_ONLY,
    "GET /v1/probe": KEY_ONLY,
    "GET /v1/probe/system": KEY_ONLY,
    **dict.fromkeys(GENERATING, for_channel("submit", "read") | RIVALS),
    **dict.fromkeys(LOOKING_UP, for_channel("submit", "read") | RIVALS | {"other channel's token"}),
    "GET /v1/tasks/{taskId}/reply": KEYS,
    "DELETE /v1/tasks/{taskId}/reply": for_task("cancel"),
    "GET /v1/models": for_channel("submit") | RIVALS | {"other channel's token"},
    "POST /v1/ai-sdk/chat": for_channel("submit", "read") | RIVALS,
    "GET /v1/ai-sdk/chat/{chatId}/stream": for_channel("read") | RIVALS,
    "POST /v1/ai-sdk/chat/{chatId}/stop": for_channel("cancel") | RIVALS,
    "GET /metrics": {"metrics key"},
}
PUBLIC = {
    "GET /healthz": "/healthz",
    "GET /readyz": "/readyz",
    "GET /openapi.json": "/openapi.json",
    "GET /": "/",
    "GET /console/{name}": "/console/index.html",
    "GET /client.js": "/client.js",
    "GET /client/{name}": "/client/fold.js",
    "GET /client.d.ts": "/client.d.ts",
}
"""With a path to try."""

_channels = itertools.count()


def credentials(channel, task_id, upstream="default"):
    def bearer(credential):
        return {"headers": {"Authorization": f"Bearer {credential}"}}

    def of_channel(key=KEY, **claims):
        return bearer(token(key, **{"channel": channel, "upstreams": [upstream]} | claims))

    return {
        "key": bearer(KEY),
        "second key": bearer(OLD_KEY),
        "full token": of_channel(),
        "full token in the URL": {"params": {"token": token(channel=channel, upstreams=[upstream])}},
        **{f"{scope} token": of_channel(scopes=[scope]) for scope in ALL_SCOPES},
        **{f"task's {scope} token": bearer(token(taskId=task_id, scopes=[scope])) for scope in OF_A_TASK},
        "other task's token": bearer(token(taskId="0" * 32, scopes=OF_A_TASK)),
        "other channel's token": of_channel(channel=channel + "x"),
        "rival's key": bearer(OTHER_KEY),
        "rival's token": of_channel(OTHER_KEY, iss="rival"),
        "rival's token for the task": bearer(token(OTHER_KEY, iss="rival", taskId=task_id, scopes=OF_A_TASK)),
        "nothing": {},
        "wrong key": bearer(KEY[:-1]),
        "key in the URL": {"params": {"token": KEY}},
        "key as Basic": {"headers": {"Authorization": f"Basic {KEY}"}},
        "metrics key": bearer(METRICS_KEY),
        "expired token": of_channel(exp=time.time() - 1),
        "token not valid yet": of_channel(nbf=time.time() + 300),
        "unsigned token": of_channel(None, algorithm="none"),
        "HS512 token": of_channel(algorithm="HS512"),
        "token signed by a rival": of_channel(OTHER_KEY),
        "token of no tenant": of_channel(iss="nobody"),
    }


def body_for(route, channel, case):
    message = {"id": "u", "role": "user", "parts": [{"type": "text", "text": case.marker}]}
    return {
        "POST /v1/tasks": {"request": case.request, "channel": channel},
        "POST /v1/tasks/{taskId}/events": [],
        "POST /v1/events": [],
        "POST /v1/markdown": ["text"],
        "POST /v1/tokens": {"channel": channel, "scopes": ["read"]},
        **{each: case.request for each in GENERATING + LOOKING_UP if each.startswith("POST")},
        "POST /v1/ai-sdk/chat": {"id": channel, "messages": [message]},
    }.get(route)


async def running_task(stack, route, channel):
    case = stack.upstream.case()
    if route in ("POST /v1/tasks/{taskId}/events", "GET /v1/tasks/{taskId}/status"):
        return await stack.api.open_task(channel=channel, msgId="m")
    if not route.endswith("/reply"):
        return await stack.api.submit(case, channel=channel, msgId="m", user=channel)
    named = {"X-Channel": channel, "X-Call-Id": "m"}
    async with await stack.api.request("POST", "/v1/chat/completions", named, json=case.request) as response:
        return {"taskId": response.headers["x-task-id"]}


def test_every_route_has_a_rule():
    served = set()
    for route in Gateway(Settings(redis_url="redis://127.0.0.1:1")).routes:
        methods = route.methods - {"HEAD"} if isinstance(route, Route) and route.methods else ["GET"]
        served |= {f"{method} {route.path}" for method in methods}
    assert served == RULES.keys() | PUBLIC.keys()


@pytest.mark.parametrize("route", RULES)
async def test_who_gets_in(keyed, route):
    method, template = route.split()
    anyone, answer, kinds = keyed.api.using(None), keyed.upstream.says("hi"), credentials("c", "t")
    statuses = {}
    for kind in kinds:
        channel = f"rules-{next(_channels)}"
        task, upstream = await running_task(keyed, route, channel), UPSTREAM_FOR.get(route, "default")
        options = credentials(channel, task["taskId"], upstream)[kind]
        options["headers"] = options.get("headers", {}) | {"X-Channel": channel, "X-Upstream": upstream}
        options["params"] = options.get("params", {}) | ({"batch": "1"} if route.endswith("/events") else {})
        path = template.replace("{path:path}", "models" if method == "GET" else "chat/completions")
        path = path.replace("{user:path}", channel)
        path = path.format(taskId=task["taskId"], channel=channel, chatId=channel, msgId="m", upstream=upstream)

        statuses[kind], code = await refusal(anyone, method, path, body_for(route, channel, answer), **options)

        if code or kind in RIVALS:
            listed = (await keyed.api.call("GET", f"/v1/channels/{channel}"))[1]["tasks"]
            assert [found["finishedAt"] for found in listed] == [None], f"{kind} changed something"
        if method == "GET":
            async with await anyone.request("HEAD", path, **options) as head:
                assert head.status == statuses[kind]
        await keyed.api.call("DELETE", f"/v1/tasks/{task['taskId']}")

    assert {kind for kind in kinds if statuses[kind] < 300} == RULES[route]
    for kind in kinds.keys() - RULES[route]:
        # A token could not have made a call that a key has made.
        refusals = (403, 404, 409) if route == "GET /v1/tasks/{taskId}/reply" else (403, 404)
        assert statuses[kind] in ((401,) if kind in INVALID or route == "GET /metrics" else refusals), kind


@pytest.mark.parametrize("path", PUBLIC.values())
async def test_public_routes_take_any_credential_or_none(keyed, path):
    for kind, options in credentials("c", "0" * 32).items():
        assert await refusal(keyed.api.using(None), "GET", path, **options) == (200, None), kind
