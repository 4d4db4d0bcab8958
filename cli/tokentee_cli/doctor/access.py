"""The check that strangers cannot use the gateway."""

from dataclasses import replace

from yarl import URL

from tokentee_cli.doctor.findings import Finding
from tokentee_cli.doctor.target import Target
from tokentee_core.addresses import is_loopback


async def access(target: Target) -> Finding:
    """A proxy can hide its callers from a gateway, so only a caller that knows the public address can check this."""
    async with replace(target, key=None).request("GET", "/v1/probe?seconds=0") as response:
        if response.status != 200:
            return Finding("ok", "A call without a key is refused.")
    if is_loopback(URL(target.url).host or ""):
        return Finding("ok", "It needs no key, but this address is for this machine only.")
    return Finding(
        "warn",
        "It needs no key, so anyone who can reach this address can use your upstreams.",
        "Put the output of `tokentee key` in the gateway's TOKENTEE_API_KEYS.",
    )
