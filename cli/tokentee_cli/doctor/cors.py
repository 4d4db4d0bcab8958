"""Whether a browser would let a page at some origin use the gateway."""

from aiohttp import ClientResponse

from tokentee_cli.doctor.findings import Failure, Finding
from tokentee_cli.doctor.target import Target

NEEDED_HEADERS = {"authorization", "content-type", "last-event-id"}


async def cors(target: Target, origin: str | None) -> Finding:
    if not origin:
        return Finding("skip", "Give --origin to check it for a page on another origin.")
    is_foreign = not f"{target.url}/".startswith(f"{origin}/")
    async with target.request("GET", "/v1/probe", {"Origin": origin}) as response:
        if response.status != 200:
            raise await target.refusal(response)
        if not is_foreign:
            return Finding("ok", f"A page at {origin} shares the gateway's origin and is let in.")
        _require_origin(response, origin, "A stream")
    asking = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": ",".join(sorted(NEEDED_HEADERS)),
    }
    async with target.request("OPTIONS", "/v1/tasks", asking) as response:
        leave_it = "Have the proxy pass OPTIONS requests to the gateway, and its answer back unchanged."
        if not 200 <= response.status < 300:
            raise Failure(f"The preflight request was answered with {response.status}.", leave_it)
        _require_origin(response, origin, "The answer to a preflight request")
        listed = ",".join(response.headers.getall("Access-Control-Allow-Headers", []))
        allowed = set(listed.lower().replace(",", " ").split())
        # The wildcard does not stand for Authorization.
        if missing := ({"authorization"} if "*" in allowed else NEEDED_HEADERS) - allowed:
            raise Failure(f"Access-Control-Allow-Headers lacks {', '.join(sorted(missing))}.", leave_it)
    return Finding("ok", f"A page at {origin} may submit, read and resume.")


def _require_origin(response: ClientResponse, origin: str, what: str) -> None:
    allowed = response.headers.getall("Access-Control-Allow-Origin", [])
    if len(allowed) > 1:
        raise Failure(
            f"{what} has Access-Control-Allow-Origin {len(allowed)} times, which browsers refuse.",
            "Remove the CORS headers that the proxy adds. The gateway sends its own.",
        )
    if allowed not in ([origin], ["*"]):
        raise Failure(
            f"{what} has no Access-Control-Allow-Origin for {origin}.",
            f"Add {origin} to TOKENTEE_ALLOWED_ORIGINS, and have the proxy pass Origin and Access-Control-* on.",
        )
