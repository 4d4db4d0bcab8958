from tests.support.processes import until

KEY, OTHER_KEY = "k" * 32, "o" * 32


async def test_activity_and_the_list_are_the_tenants_own(start):
    stack = await start(api_keys=f"acme:{KEY},rival:{OTHER_KEY}", key=KEY, worker_concurrency=2)
    api, rival, case = stack.api, stack.api.using(OTHER_KEY), stack.upstream.case()

    async def listed(**query):
        return (await api.call("GET", "/v1/tasks", params=query))[1]["tasks"]

    oldest = await api.submit(case)
    (await case.call()).text("长" * 1000)
    await (await api.open(oldest)).until_text("长" * 1000)
    await rival.submit(case)
    await case.call(1)
    await rival.submit(case)
    for _ in range(55):
        await api.cancel(await api.submit(case))
    newest = await api.submit(case)

    _, activity = await api.call("GET", "/v1/activity")
    assert (activity["tenant"], activity["queued"], activity["running"]) == ("acme", 1, 1)
    assert [(worker["concurrency"], worker["upstreams"]) for worker in activity["workers"]] == [(2, ["default"])]
    assert [(u["name"], u["kind"], u["queued"]) for u in activity["upstreams"]] == [("default", "openai", 1)]
    tasks = await listed()
    assert ([task["status"] for task in tasks], tasks[0]["taskId"]) == (
        ["queued"] + ["cancelled"] * 49,
        newest["taskId"],
    )
    assert [task["text"] for task in await listed(status="running")] == ["长" * 199 + "…"]

    unwatched = await api.submit(case, cancelIfUnwatchedFor=1)

    async def is_cancelled_although_listed():
        return any((task["taskId"], task["status"]) == (unwatched["taskId"], "cancelled") for task in await listed())

    await until(is_cancelled_although_listed)
