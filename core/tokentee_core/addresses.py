"""Host names and IP addresses."""

import ipaddress


def address_in(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    """`name` is a host's name or address, without a port."""
    address = address_in(name)
    return address.is_loopback if address else name == "localhost" or name.endswith(".localhost")
