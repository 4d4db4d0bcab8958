"""What `status` and `cancel` print."""

import msgspec

from tokentee.client import Client, Task
from tokentee_cli.terminal.screen import note, write, write_json, write_table
from tokentee_cli.terminal.session import Exit

EXCERPT = 40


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
        "upstream": task.upstream,
        "attempt": task.attempt,
        "created": task.created_at,
        "finished": task.finished_at,
        "reason": task.finish_reason,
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
    tables: dict[str, list[tuple[object, ...]]] = {
        "WORKER CONCURRENCY UPSTREAMS": [
            (one.id, "draining" if one.draining else one.concurrency, ", ".join(one.upstreams)) for one in now.workers
        ],
        "UPSTREAM KIND MODEL QUEUED OLDEST": [
            (one.name, one.kind, one.model, one.queued, f"{one.oldest_seconds:.0f} s" if one.queued else None)
            for one in now.upstreams
        ],
        "TASK STATUS CREATED CHANNEL TEXT": [
            (task.task_id, task.status, task.created_at, task.channel, _excerpt(task.text)) for task in tasks
        ],
    }
    for headings, rows in tables.items():
        if rows:
            write("\n")
            write_table([headings.split(), *rows])
    if not now.workers:
        note("No worker is running, so tasks will wait. Start one with `tokentee worker`.")
    return Exit.OK


def _excerpt(text: str) -> str:
    return text if len(text) <= EXCERPT else text[: EXCERPT - 1] + "…"
