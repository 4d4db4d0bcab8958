"""Main-thread tasks of the console while Markdown answers stream into it: `python -m benchmarks.browser`.

Chromium's own trace gives each task's length. That includes waiting for a core, which the browser shares with the
gateway, the worker, Redis and the upstream, so run nothing else meanwhile.
"""

import argparse
import asyncio
import json
import re
import tempfile
import time
from pathlib import Path

from playwright.async_api import expect

from benchmarks.report import machine
from tests.browser.pages import open_console, shows
from tests.support.browser import chromium
from tests.support.stack import Stack

SECTION = f"""## A heading

{"A paragraph has **bold** words, `code`, 你好 and a [link](https://a.example/) 🎉. " * 6}

{"- An item of a list, with *a few* words\n" * 6}
| Name | Value | Remark |
|---|--:|---|
{"| a row | 42 | with some words |\n" * 8}
```python
{"total = sum(item.price for item in items)\n" * 10}```

"""
TOKENS = re.findall(r"(?s).{1,4}", SECTION)
LONG_TASK_MS = 50


async def speak(calls, rate, seconds):
    """Returns the tokens a second that each answer really got."""
    began = time.monotonic()
    for n in range(1, rate * seconds + 1):
        for call in calls:
            call.text(TOKENS[(n - 1) % len(TOKENS)])
        await asyncio.sleep(began + n / rate - time.monotonic())
    return rate * seconds / (time.monotonic() - began)


def main_thread_tasks(trace):
    """The milliseconds that each took."""
    events = json.loads(trace)["traceEvents"]
    mains = {(e["pid"], e["tid"]) for e in events if e["ph"] == "M" and e["args"].get("name") == "CrRendererMain"}
    tasks = [e for e in events if e["name"] == "RunTask" and "dur" in e and (e["pid"], e["tid"]) in mains]
    return [task["dur"] / 1000 for task in tasks]


async def measure(browser, stack, options):
    async with await browser.new_context() as context:
        page = await open_console(context, stack.api.url)
        cases = [stack.upstream.case() for _ in range(options.answers)]
        for case in cases:
            await stack.api.submit(case, channel=page.url.rpartition("/")[2], metadata={"prompt": case.marker})
        calls = [await case.call() for case in cases]
        await shows(page, {case.marker: "" for case in cases})

        await browser.start_tracing(page=page, categories=["disabled-by-default-devtools.timeline"])
        await asyncio.sleep(1)  # Starting a trace keeps the cores busy for a moment.
        rate = await speak(calls, options.rate, options.seconds)
        for call in calls:
            call.finish()
        await page.wait_for_function("() => !document.querySelector('[data-state=running]')")
        await page.wait_for_function("() => [...document.querySelectorAll('.rest')].every((rest) => !rest.textContent)")
        tasks = main_thread_tasks(await browser.stop_tracing())

        await expect(page.locator("#connection")).to_have_text("Live")
        await expect(page.locator(".text h2")).to_have_count(sum(call.sent_text.count("## ") for call in calls))
    print(
        f"{options.answers} answers at {rate:.0f} tokens/s: {sum(ms > LONG_TASK_MS for ms in tasks)} of {len(tasks):,} "
        f"tasks over {LONG_TASK_MS} ms; longest {max(tasks):.0f} ms"
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"answers": 20, "rate": 200, "seconds": 10, "runs": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        async with Stack(Path(folder)) as stack, chromium() as browser:
            for _ in range(options.runs):
                await measure(browser, stack, options)
            print(f"Chromium {browser.version}, headless. {machine()}")


if __name__ == "__main__":
    asyncio.run(main())
