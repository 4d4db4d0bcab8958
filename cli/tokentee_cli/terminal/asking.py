"""Submits a question and prints the answer. Whatever ends the command early also cancels the task."""

import secrets

from tokentee.client import ApiError
from tokentee_cli.terminal.questions import Question, request_for
from tokentee_cli.terminal.screen import note, write, write_json
from tokentee_cli.terminal.session import Clients, Exit
from tokentee_cli.terminal.watching import print_answer, print_finished

ABANDONED_AFTER = 120
"""Cancels the task of a command that was killed outright. It is longer than the command tries to reconnect."""


def ask(
    clients: Clients,
    question: Question,
    upstream: str,
    channel: str | None,
    *,
    detach: bool,
    stream: bool,
    as_json: bool,
) -> int:
    activity = clients.quick.activity()
    kind = next((known.kind for known in activity.upstreams if known.name == upstream), None)
    request = request_for(kind, question)
    msg_id = secrets.token_hex(6)
    # Only a channel lets Ctrl-C cancel a task whose submit is still on its way.
    channel = f"ask-{msg_id}" if channel is None else channel
    try:
        task = clients.retrying.submit(
            request,
            msg_id=msg_id,
            channel=channel,
            upstream=upstream,
            params=question.params,
            cancel_if_unwatched_for=None if detach else ABANDONED_AFTER,
        )
        if not any(upstream in worker.upstreams for worker in activity.workers):
            note(f"No worker serves the upstream {upstream} just now. The task waits for one.")
        if detach:
            write_json(task) if as_json else write(task.task_id + "\n")
            return Exit.OK
        if stream and not as_json:
            return print_answer(clients.retrying.stream(task))
        return print_finished(clients.retrying.wait(task), as_json=as_json)
    except SystemExit, OSError:  # A signal, or an output that is closed or full.
        try:
            clients.quick.cancel_message(channel, msg_id)
        except ApiError as error:
            note(f"The task may still be running. {error.message}")
        raise
