import copy

import pytest

from tests.access.credentials import refusal, token
from tokentee.overrides import merge, override

LIMIT, MODEL = {"max_tokens": 5}, {"model": "small"}
OLLAMA, GEMINI = {"options": {"num_predict": 5}}, {"generationConfig": {"maxOutputTokens": 5}}


@pytest.mark.parametrize(
    ("overrides", "attempt"),
    [
        (LIMIT, {"max_tokens": 999}),
        (LIMIT, {"max_tokens": None}),
        (LIMIT, {"max_completion_tokens": 999, "n_predict": -1, "max_output_tokens": 999, "maxTokens": 999}),
        (LIMIT, {"max_to\N{KELVIN SIGN}en\N{LATIN SMALL LETTER LONG S}": 999}),
        ({"max_completion_tokens": 5}, {"max_tokens": 999}),
        (MODEL, {"model": {"name": "big"}, "Model": "big", "MODEL": "big"}),
        (MODEL, {"models": ["big"], "fallbacks": ["big"], "deployment_id": "big"}),
        (OLLAMA, {"options": {"Num_Predict": 999}, "OPTIONS": {"num_predict": 999}}),
        (OLLAMA, {"options": None, "Options": [1]}),
        (GEMINI, {"generation_config": {"max_output_tokens": 999}}),
        (GEMINI, {"generationConfig": "x"}),
        ({"user": "u1"}, {"user": "u2", "User": "u2"}),
        ({"inputs": {"id": "u1"}}, {"inputs": {"\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}d": "u2"}}),
        ({"tools": []}, {"tools": [{"type": "web_search"}]}),
    ],
)
def test_no_spelling_gets_round_an_override(overrides, attempt):
    request = {"messages": [{"model": "untouched"}]} | attempt
    before = copy.deepcopy((request, overrides))
    assert override(request, overrides) == {"messages": [{"model": "untouched"}]} | overrides
    assert (request, overrides) == before


def test_what_is_not_overridden_is_kept():
    request = {"generation_config": {"temperature": 0}, "models": ["a"], "extra_body": {"top_k": 1}}
    expected = {"generationConfig": {"temperature": 0, "maxOutputTokens": 5}, "models": ["a"]}
    assert override(request, GEMINI) == expected | {"extra_body": {"top_k": 1}}


def test_extra_body_and_fallbacks_cannot_bring_a_setting_back():
    request = {"extra_body": {"model": "big", "models": ["big"], "n_predict": 999, "top_k": 1}}
    assert override(request, MODEL | LIMIT) == {"extra_body": {"top_k": 1}} | MODEL | LIMIT
    request = {"fallbacks": ["a", {"model": "b", "max_tokens": 999, "extra_body": {"max_tokens": 999}}]}
    assert override(request, LIMIT) == {"fallbacks": ["a", {"model": "b", "extra_body": {}}]} | LIMIT


def test_a_default_gives_way_to_the_same_setting_under_another_name():
    request = {"max_completion_tokens": 9, "models": ["b"]}
    assert merge(MODEL | LIMIT, request) == MODEL | request


async def sent(keyed, upstream, overrides, request, **fields):
    case, api = keyed.upstream.says(), keyed.api.using(token(channel="o", upstreams=[upstream], overrides=overrides))
    await api.submit(case.request | request, channel="o", upstream=upstream, **fields)
    return await case.call()


async def test_the_upstream_gets_the_overrides_of_its_settings_and_of_the_token(keyed):
    greedy = {"model": "big", "models": ["big"], "max_completion_tokens": 999, "user": "admin"}
    body = (await sent(keyed, "capped", {"user": "u1", "model": "medium"}, greedy)).json
    assert {name: body[name] for name in (*greedy, "max_tokens") if name in body} == {
        "model": "small",
        "max_tokens": 50,
        "user": "u1",
    }


async def test_an_upstreams_default_does_not_undo_a_tokens_override(keyed):
    body = (await sent(keyed, "roomy", LIMIT, {})).json
    assert {name: body[name] for name in body if "max" in name} == LIMIT


async def test_params_cannot_choose_another_model(keyed):
    by_token = await sent(keyed, "azure", MODEL, {}, params={"deployment": "big"})
    by_upstream = await sent(keyed, "pinned", None, {}, params={"model": "big"})
    assert by_token.target == by_upstream.target == "/deployments/small/chat/completions"


@pytest.mark.parametrize("value", ["..", ".", "a/b", "a%2Fb", "a?b", "a#b", "a\\b", "", "a b", "a\r\nb", "a\n"])
async def test_params_cannot_leave_their_path_segment(keyed, value):
    body = {"request": {}, "upstream": "azure", "params": {"deployment": value}}
    assert await refusal(keyed.api, "POST", "/v1/tasks", body) == (422, "invalid_request")


async def test_an_upstream_cannot_redirect_a_worker(keyed):
    case = keyed.upstream.case()
    task = await keyed.api.submit(case, upstream="capped")
    (await case.call()).reply(307, headers={"location": keyed.upstream.origin + "/elsewhere"})
    assert (await keyed.api.finished(task))["status"] == "failed"
    assert [call.target for call in case.calls] == ["/v1/chat/completions"]
