"""A number of bytes that a process lends out, so that no caller can take them all."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Self

FREE_BYTES = 1 << 16
"""Work up to this size is not counted, so it never waits."""
SHARE = 0.75

Account = tuple[str, ...]
"""A tenant, and perhaps a caller within it. Each may hold SHARE of what the others at its level leave."""


class _Waiter(NamedTuple):
    loan: Loan
    size: int
    granted: asyncio.Future[None]


class Budget:
    """Whoever has waited for `patience` seconds gets the error that `refusal` makes."""

    def __init__(self, total: int, patience: float | None = None, refusal: Callable[[], Exception] = TimeoutError):
        self.patience = patience
        self.refusal = refusal
        self._total = total
        self._lent: Counter[Account] = Counter()
        """By each account, and by each beginning of one. The empty beginning has the sum."""
        self._waiting: dict[_Waiter, None] = {}

    def _fits(self, loan: Loan, size: int) -> bool:
        lent, account, room = self._lent, loan.account, float(self._total)
        for depth in range(len(account)):
            room = (room - lent[account[:depth]] + lent[account[: depth + 1]]) * SHARE
        # Work that is larger than a share may run once it is alone.
        return lent[account] + size <= room or lent[()] == loan.size

    def _change(self, loan: Loan, by: int) -> None:
        loan.size += by
        for depth in range(len(loan.account) + 1):
            self._lent[account := loan.account[:depth]] += by
            if not self._lent[account]:
                del self._lent[account]

    async def lend(self, loan: Loan, size: int) -> None:
        if self._fits(loan, size):
            return self._change(loan, size)
        waiter = _Waiter(loan, size, asyncio.get_running_loop().create_future())
        self._waiting[waiter] = None
        try:
            return await waiter.granted
        finally:
            del self._waiting[waiter]

    def take_back(self, loan: Loan) -> None:
        self._change(loan, -loan.size)
        for waiter in self._waiting:
            if not waiter.granted.done() and self._fits(waiter.loan, waiter.size):
                self._change(waiter.loan, waiter.size)
                waiter.granted.set_result(None)


class Loan:
    """What one piece of work holds of a budget. Leaving its block gives that back."""

    __slots__ = ("_budget", "account", "size")

    def __init__(self, budget: Budget, account: Account) -> None:
        self._budget = budget
        self.account = account
        self.size = 0

    async def take(self, size: int) -> None:
        if size > FREE_BYTES:
            try:
                async with asyncio.timeout(self._budget.patience):
                    await self._budget.lend(self, size)
            except TimeoutError:
                raise self._budget.refusal() from None

    def give_back(self) -> None:
        if self.size:
            self._budget.take_back(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.give_back()
