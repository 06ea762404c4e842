"""What a run has spent. A delegated run spends from its parents' budgets too."""

from __future__ import annotations

import threading

from surefoot.errors import BudgetExceededError
from surefoot.messages import Usage


class Budget:
    """Delegates on other threads spend from it too, so a whole family shares one lock."""

    usage: Usage | None = None
    """Of all replies so far, if there were any."""
    most_tokens: int | None = None
    most_calls: int | None = None
    tokens = 0
    calls = 0
    ran_out = False
    """Whether one of its own limits, rather than a parent's, has stopped a run."""

    def __init__(self, parent: Budget | None) -> None:
        self._parents: tuple[Budget, ...] = (parent, *parent._parents) if parent else ()
        self._lock: threading.Lock = parent._lock if parent else threading.Lock()

    @property
    def counts_tokens(self) -> bool:
        """Whether anyone limits tokens."""
        return any(each.most_tokens is not None for each in (self, *self._parents))

    def spend_tokens(self, usage: Usage, tokens: int) -> None:
        """Count one reply."""
        with self._lock:
            for each in (self, *self._parents):
                each.usage = usage if each.usage is None else each.usage + usage
                each.tokens += tokens

    def spend_calls(self, count: int) -> None:
        """Count tool calls that are about to be made, or raise if they do not all fit."""
        with self._lock:
            self.check(count)
            self._add_calls(count)

    def give_back_calls(self, count: int) -> None:
        """Uncount calls that are still open: the run's next resume counts them."""
        with self._lock:
            self._add_calls(-count)

    def _add_calls(self, count: int) -> None:
        for each in (self, *self._parents):
            each.calls += count

    def check(self, more_calls: int = 0) -> None:
        """Raise if the tokens are used up, or that many more calls would be too many."""
        for each in (self, *self._parents):
            tokens, calls = each.most_tokens, each.most_calls
            if tokens is not None and each.tokens >= tokens:
                each.ran_out = True
                raise BudgetExceededError(option="max_total_tokens", limit=tokens, used=each.tokens)
            if more_calls and calls is not None and each.calls + more_calls > calls:
                each.ran_out = True
                raise BudgetExceededError(option="max_tool_calls", limit=calls, used=each.calls)
