"""What `status`, `usage`, `cancel` and `delete` print."""

from collections.abc import Sequence

import msgspec

from tokentee.client import Client, DailyUsage, Task, TaskSummary
from tokentee.client.asynchronous import Filters
from tokentee_cli.terminal.screen import note, write, write_json, write_table
from tokentee_cli.terminal.session import Clients, Exit

EXCERPT = 40

Tables = dict[str, Sequence[tuple[object, ...]]]
"""Rows, by their headings."""


def list_ended(tasks: list[Task], as_json: bool) -> int:
    if not tasks:
        note("That bubble has no task. One that is submitted in the next ten minutes will be cancelled.")
    for task in tasks:
        write_json(task) if as_json else write(f"{task.task_id} {task.status}\n")
    return Exit.OK


def show_task(task: Task, as_json: bool) -> int:
    if as_json:
        write_json(task)
        return Exit.OK
    fields = {
        "taskId": task.task_id,
        "status": task.status,
        "channel": task.channel,
        "msgId": task.msg_id,
        "step": task.step,
        "user": task.user,
        "upstream": task.upstream,
        "attempt": task.attempt,
        "created": task.created_at,
        "finished": task.finished_at,
        "reason": task.finish_reason or task.cancel_reason,
        "tokens": task.usage and f"{task.usage.input_tokens} in, {task.usage.output_tokens} out",
        "error": task.error and f"{task.error.code}: {task.error.message}",
        "text": _excerpt(task.text),
    }
    write_table(list(fields.items()))
    return Exit.OK


def show_activity(client: Client, as_json: bool) -> int:
    now, tasks = client.activity(), client.recent_tasks()
    if as_json:
        write_json(msgspec.to_builtins(now) | {"tasks": tasks})
        return Exit.OK
    write(f"Tenant {now.tenant}: {now.running} running, {now.queued} queued\n")
    tables: Tables = {
        "WORKER CONCURRENCY UPSTREAMS": [
            (one.id, "draining" if one.draining else one.concurrency, ", ".join(one.upstreams)) for one in now.workers
        ],
        "UPSTREAM KIND MODEL QUEUED OLDEST": [
            (one.name, one.kind, one.model, one.queued, f"{one.oldest_seconds:.0f} s" if one.queued else None)
            for one in now.upstreams
        ],
    }
    _write_tables(tables | _task_table(tasks), is_first=False)
    if not now.workers:
        note("No worker is running, so tasks will wait. Start one with `tokentee worker`.")
    return Exit.OK


def show_matches(client: Client, filters: Filters, limit: int, as_json: bool) -> int:
    tasks, user = client.search(limit=limit, **filters), filters.get("user")
    usage = client.usage(user=user) if user else []
    if as_json:
        write_json({"tasks": tasks} | ({"usage": usage} if user else {}))
        return Exit.OK
    _write_tables(_task_table(tasks) | _usage_table(usage))
    if not tasks:
        note("No stored task matches.")
    elif len(tasks) == limit:
        note("There may be more. Raise --limit to see them.")
    return Exit.OK


def show_usage(usage: list[DailyUsage], as_json: bool) -> int:
    if as_json:
        write_json({"usage": usage})
    elif usage:
        _write_tables(_usage_table(usage))
    else:
        note("No task has ended in those days.")
    return Exit.OK


def delete(clients: Clients, task_id: str | None, channel: str | None, user: str | None) -> int:
    clients.quick.check()  # Erasing many tasks may take longer than the quick client waits.
    if task_id is not None:
        clients.retrying.delete(task_id)
    elif channel is not None:
        clients.retrying.delete_channel(channel)
    elif user is not None:
        clients.retrying.delete_user(user)
    note("Erased.")
    return Exit.OK


def _task_table(tasks: list[TaskSummary]) -> Tables:
    rows = [(one.task_id, one.status, one.created_at, one.channel, one.user, _excerpt(one.text)) for one in tasks]
    return {"TASK STATUS CREATED CHANNEL USER TEXT": rows}


def _usage_table(usage: list[DailyUsage]) -> Tables:
    return {"DAY UPSTREAM REQUESTS INPUT OUTPUT TOTAL COST": list(map(msgspec.structs.astuple, usage))}


def _write_tables(tables: Tables, *, is_first: bool = True) -> None:
    for headings, rows in tables.items():
        if rows:
            write("" if is_first else "\n")
            write_table([headings.split(), *rows])
            is_first = False


def _excerpt(text: str) -> str:
    return text if len(text) <= EXCERPT else text[: EXCERPT - 1] + "…"
