"""What a run has spent. A delegated run spends from its parents' budgets too."""

from __future__ import annotations

import attrs

from surefoot.errors import BudgetExceededError
from surefoot.messages import Usage


@attrs.define
class Budget:
    """Spending is kept as lists, which delegates on other threads can add to without a lock."""

    most_tokens: int | None
    most_calls: int | None
    parent: Budget | None
    usages: list[Usage] = attrs.Factory(list)
    tokens: list[int] = attrs.Factory(list)
    calls: list[int] = attrs.Factory(list)

    @property
    def usage(self) -> Usage:
        """Of all replies so far."""
        return sum(self.usages[1:], self.usages[0]) if self.usages else Usage()

    @property
    def counts_tokens(self) -> bool:
        """Whether anyone limits tokens."""
        return self.most_tokens is not None or bool(self.parent and self.parent.counts_tokens)

    def spend_tokens(self, usage: Usage, tokens: int) -> None:
        """Count one reply."""
        self.usages.append(usage)
        self.tokens.append(tokens)
        if self.parent is not None:
            self.parent.spend_tokens(usage, tokens)

    def spend_calls(self, count: int) -> None:
        """Count tool calls, or give back those that were counted and are still to be made."""
        self.calls.append(count)
        if self.parent is not None:
            self.parent.spend_calls(count)

    def check(self, more_calls: int = 0) -> None:
        """Raise if the tokens are used up, or that many more calls would be too many."""
        if self.most_tokens is not None and (used := sum(self.tokens)) >= self.most_tokens:
            raise BudgetExceededError(option="max_total_tokens", limit=self.most_tokens, used=used)
        if more_calls and self.most_calls is not None:
            used = sum(self.calls)
            if used + more_calls > self.most_calls:
                raise BudgetExceededError(option="max_tool_calls", limit=self.most_calls, used=used)
        if self.parent is not None:
            self.parent.check(more_calls)
