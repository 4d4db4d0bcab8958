"""Rate limits, token budgets and usage. A tenant's are all in one partition, so that one script can judge a submit."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tokentee.usage import DailyUsage, Spender
from tokentee_core.config.settings import Settings
from tokentee_core.errors import Unavailable
from tokentee_core.store.admitter import Admitter
from tokentee_core.store.codec import quotas
from tokentee_core.store.membership import Store
from tokentee_core.store.records import Charge, Quota, Receipt, Refusal, Submission
from tokentee_core.store.topics import home_of, payer_of, tenant_account, user_topic
from tokentee_core.usage import estimate_input

ESTIMATED_BYTES = 1 << 22
"""Estimating more of a request would hold up other clients, so the rest counts at four bytes a token."""
RANKED_A_DAY = 1000
"""The search for the top spenders reads this many users of each day, starting with the highest."""
CANDIDATES = 40
"""This many of the users that it finds get their full totals, which include the days on which they ranked lower."""


def charge_for(store: Store, new: Submission, job: bytes) -> Charge | None:
    """Returns None if no quota applies."""
    if not (found := _quotas_of(store.settings, new)):
        return None
    if all(quota.tokens is None for quota in found):
        return Charge(found, 0)
    most_input = estimate_input(job[:ESTIMATED_BYTES]) + max(0, len(job) - ESTIMATED_BYTES) // 4
    return Charge(found, most_input + new.most_output())


def _quotas_of(settings: Settings, new: Submission) -> list[Quota]:
    found, own = [], new.limits
    requests, tokens = settings.tenant_requests_per_minute, settings.tenant_tokens_per_day
    if requests or tokens:
        found.append(Quota(tenant_account(new.tenant), "tenant", requests, tokens))
    if payer := payer_of(new.tenant, new.user, new.token_channel):
        requests = settings.user_requests_per_minute if own.requests_per_minute is None else own.requests_per_minute
        tokens = settings.user_tokens_per_day if own.tokens_per_day is None else own.tokens_per_day
        found.append(Quota(payer, "user", requests, tokens))
    return found


async def admit_and_submit(
    admitter: Admitter, task_id: str, charge: Charge, submit: Callable[[Refusal | None], Awaitable[Receipt]]
) -> Receipt:
    """For a task that is not in its tenant's home. A refused submit goes on, since it may be a repeat."""
    refusal, receipt = await admitter.admit(task_id, charge), None
    try:
        receipt = await submit(refusal)
        return receipt
    finally:
        if not (refusal or (receipt and receipt.is_new)):
            with suppress(Unavailable):
                await admitter.take_back(task_id, charge)


async def read_spenders(store: Store, tenant: str, days: int, count: int) -> list[Spender]:
    """Returns the users who have used most tokens, starting with the highest."""
    await store.forward_updates()
    home, tokens = store.partition_of(home_of(tenant)), Counter[bytes]()
    for days_ago in range(days):
        tokens.update(await home.run_bulk(quotas.rank_spenders(tenant, days_ago, RANKED_A_DAY)))
    found = await home.run_bulk(quotas.read_spenders(tenant, days, dict(tokens.most_common(CANDIDATES))))
    return sorted(found, key=lambda spender: -spender.total_tokens)[:count]


async def read_usage(store: Store, tenant: str, user: str | None, days: int) -> list[DailyUsage]:
    """Returns the newest day first."""
    await store.forward_updates()
    account = user_topic(tenant, user) if user else tenant_account(tenant)
    return await store.partition_of(home_of(tenant)).run_bulk(quotas.read_usage(account, days))
