import time

import jwt

KEY, OLD_KEY, OTHER_KEY, METRICS_KEY = (f"{name}-{'k' * 64}" for name in ("new", "old", "other", "metrics"))
KEYED = {"api_keys": f"acme:{KEY},acme:{OLD_KEY},rival:{OTHER_KEY}", "key": KEY}
ALL_SCOPES = ["read", "cancel", "submit", "publish"]


def token(key=KEY, algorithm="HS256", headers=None, **claims):
    """Minted as a backend would, with a JWT library."""
    claims = {"iss": "acme", "exp": int(time.time()) + 600, "scopes": ALL_SCOPES} | claims
    given = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(given, key and jwt.Key.load(key, algorithm), algorithm, headers)


def claims_in(events_url, key=KEY):
    return jwt.decode(events_url.partition("?token=")[2], jwt.Key.load(key, "HS256"), ["HS256"])


async def refusal(api, method, path, body=None, **options):
    """The status and the error's code, or None for the code if the call was taken."""
    response = await api.request(method, path, json=body, **options)
    if response.status < 400:
        response.close()
        return response.status, None
    error = (await response.json())["error"]
    assert error["message"]
    if response.status in (429, 503):
        assert int(response.headers["Retry-After"]) >= 1
    return response.status, error["code"]
