"""Signing and verifying tokens."""

import jwt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.integration.access.credentials import ALL_SCOPES, KEY, OLD_KEY, token
from tokentee.tokens import InvalidToken, mint_token, verify
from tokentee_core.config.settings import Settings
from tokentee_core.errors import SettingsError
from tokentee_gateway.app import Gateway


@given(st.text(min_size=1, max_size=50), st.sets(st.sampled_from(ALL_SCOPES), min_size=1))
def test_a_jwt_library_reads_our_tokens_and_we_read_its(channel, scopes):
    ours = mint_token(KEY, "acme", channel=channel, scopes=scopes, overrides={"user": channel}, sub="user-1")
    claims = jwt.decode(ours, jwt.Key.load(KEY, "HS256"), ["HS256"])
    assert (claims["iss"], claims["channel"], set(claims["scopes"])) == ("acme", channel, scopes)
    assert type(claims["exp"]) is int

    theirs = jwt.encode(claims | {"iat": 1}, jwt.Key.load(KEY, "HS256"), headers={"kid": "1"})
    assert verify(theirs, {"acme": [OLD_KEY, KEY]}) == verify(ours, {"acme": [KEY]})


def test_a_token_with_any_one_character_changed_is_refused():
    good = token(channel="c")
    for place, character in enumerate(good):
        for other in {"A", "B", ".", "=", "é"} - {character}:
            with pytest.raises(InvalidToken):
                verify(good[:place] + other + good[place + 1 :], {"acme": [KEY]})


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": None}, "exp"),
        ({"exp": 1_800_000_000_000}, "milliseconds"),
        ({"scopes": ["admin"]}, "admin"),
        ({"scopes": "read"}, "scopes"),
        ({"scopes": []}, "scopes"),
        ({"channel": None}, "either"),
        ({"taskId": "a" * 32}, "either"),
        ({"channel": None, "taskId": "a" * 32}, "submit scope needs a channel"),
        ({"overrides": {"system": "x" * 9000}}, "longer"),
    ],
)
def test_wrong_claims_are_named(claims, cause):
    with pytest.raises(InvalidToken, match=cause):
        verify(token(**{"channel": "c"} | claims), {"acme": [KEY]})


@pytest.mark.parametrize("wrong", [{"scopes": "read"}, {"scopes": ["write"]}, {"upstreams": "a"}, {"task_id": "a"}])
def test_minting_refuses_wrong_claims(wrong):
    with pytest.raises(ValueError, match=r"scopes|either"):
        mint_token(KEY, "acme", **{"channel": "c", "scopes": ["read"]} | wrong)


@pytest.mark.parametrize(
    "keys", [[KEY], ["acme:short-k"], [f"a b:{KEY}"], [f"acme:{KEY} x"], [f"acme:{KEY}", f"rival:{KEY}"]]
)
def test_bad_keys_stop_start_up_and_are_not_printed(keys):
    with pytest.raises(SettingsError, match=f"entry {len(keys)} of api_keys") as error:
        Gateway(Settings(redis_url="redis://127.0.0.1:1", api_keys=keys))
    assert "-k" not in str(error.value)


def test_a_token_for_another_service_or_with_an_unknown_critical_header_is_refused():
    keys = {"acme": [KEY]}
    assert verify(token(channel="c", aud=["tokentee", "other"]), keys)[0].channel == "c"
    with pytest.raises(InvalidToken, match="aud"):
        verify(token(channel="c", aud="other"), keys)
    with pytest.raises(InvalidToken):
        verify(token(channel="c", headers={"crit": ["x"], "x": 1}), keys)
