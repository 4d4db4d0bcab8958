"""What the tests of the write buffer and the flusher share."""

from msgspec import Raw

from tokentee_core.store.records import About, Claim, Job


def claim(name="t", tenant="tenant"):
    job = Job(tenant, About("m", 2, None, "up"), {"k": 1}, {}, None, Raw())
    return Claim(name.encode(), f"fence-{name}".encode(), 1, job)


def writes_in(arguments):
    """Returns the taskId, head, body and `joins` of each write in a batch."""
    word = iter(arguments)
    return [(task.decode(), head, body, bool(joins)) for task, _, head, body, joins in zip(*[word] * 5, strict=True)]
