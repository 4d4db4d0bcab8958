"""Copies standard input to standard output and into a task. As with `tee`, losing the task does not stop the copy."""

import codecs
import os
import select
import sys
from collections.abc import Iterator
from threading import Event

from tokentee.client import ApiError
from tokentee_cli.terminal.screen import note
from tokentee_cli.terminal.session import Clients, Exit

READ_SIZE = 1 << 16
CHECK_FOR_STOP_EVERY = 0.05


def publish(clients: Clients, channel: str | None, msg_id: str | None) -> int:
    try:
        task = clients.quick.open_task(channel=channel, msg_id=msg_id)
        with clients.retrying.publish(task) as answer:
            note(f"Publishing task {task.task_id}.")
            decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
            for data in _copied(answer.stopped):
                answer.text(decoder.decode(data))
            answer.text(decoder.decode(b"", final=True))
    except ApiError as error:
        note(f"{error.message} The rest of the input goes only to standard output.")
        for _ in _copied(Event()):
            pass
        return Exit.FAILED
    if answer.status == "cancelled":
        note("The task was cancelled.")
        return Exit.CANCELLED
    return Exit.OK


def _copied(stopped: Event) -> Iterator[bytes]:
    """Yields each piece of the input once it has been written out."""
    while not stopped.is_set():
        if select.select([sys.stdin], [], [], CHECK_FOR_STOP_EVERY)[0]:
            if not (data := os.read(sys.stdin.fileno(), READ_SIZE)):
                return
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            yield data
