"""`Agent` and `AsyncAgent`: typed faces of one core."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, overload

from surefoot.agent.core import AgentCore, Resume
from surefoot.agent.delegation import delegating_tool
from surefoot.agent.options import AgentOptions, ResumeOptions, RunOptions
from surefoot.agent.result import Output, RunResult
from surefoot.agent.run import Prompt
from surefoot.agent.stream import AsyncStream, Stream
from surefoot.client.options import ModelLike
from surefoot.client.shells import AsyncClient, BlockingClient
from surefoot.messages import Message
from surefoot.runtime import AsyncRuntime, BlockingRuntime
from surefoot.stores import Operation
from surefoot.tools.tool import Tool

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")


class _Agent(Generic[Output]):
    _core: AgentCore

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            model: ModelLike,
            output_type: TypeForm[Output] = ...,
            **options: Unpack[AgentOptions],
        ) -> None: ...

    else:

        def __init__(self, **options):
            self._core = AgentCore(options)

    def as_tool(self, *, name: str | None = None, description: str | None = None) -> Tool:
        """This agent as a tool for another, whose cancellation, budget and approvals it shares."""
        return delegating_tool(self._core, isinstance(self, AsyncClient), name, description)


class Agent(_Agent[Output], BlockingClient):
    """A model and its tools, for blocking code. Safe to share between threads."""

    _core: AgentCore

    @overload
    def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> RunResult[Output]: ...
    @overload
    def run(
        self, prompt: Prompt, *, output_type: TypeForm[T], **options: Unpack[RunOptions]
    ) -> RunResult[T]: ...
    def run(self, prompt: Prompt, **options: Any) -> RunResult[Any]:
        """Run to a whole answer, or raise an `AgentError`."""
        return self._execute(prompt, options)

    @overload
    def stream(
        self, prompt: Prompt, *, restart: bool = False, **options: Unpack[RunOptions]
    ) -> Stream[Output]: ...
    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        output_type: TypeForm[T],
        restart: bool = False,
        **options: Unpack[RunOptions],
    ) -> Stream[T]: ...
    def stream(self, prompt: Prompt, **options: Any) -> Stream[Any]:
        """Run while reading events. `restart=True` retries even after text, with `text.discard`."""
        return self._core.stream(BlockingRuntime, Stream, prompt, options)

    @overload
    def resume(self, run_id: str | None, **options: Unpack[ResumeOptions]) -> RunResult[Output]: ...
    @overload
    def resume(
        self, run_id: str | None, *, output_type: TypeForm[T], **options: Unpack[ResumeOptions]
    ) -> RunResult[T]: ...
    def resume(self, run_id: str | None, **options: Any) -> RunResult[Any]:
        """Go on with a stopped run. No finished tool runs again."""
        return self._execute(Resume(run_id), options)

    @overload
    def resume_stream(
        self, run_id: str | None, *, restart: bool = False, **options: Unpack[ResumeOptions]
    ) -> Stream[Output]: ...
    @overload
    def resume_stream(
        self,
        run_id: str | None,
        *,
        output_type: TypeForm[T],
        restart: bool = False,
        **options: Unpack[ResumeOptions],
    ) -> Stream[T]: ...
    def resume_stream(self, run_id: str | None, **options: Any) -> Stream[Any]:
        """`resume`, while reading events."""
        return self._core.stream(BlockingRuntime, Stream, Resume(run_id), options)

    def approve(self, proposal_id: str, *, by: str) -> Operation:
        """Let a proposed call run on the next `resume`. Only the first decision counts."""
        return self._do(self._core.decide, proposal_id, True, by, None)

    def reject(self, proposal_id: str, *, by: str, reason: str | None = None) -> Operation:
        """Refuse a proposed call; the model is told on `resume`. Only the first decision counts."""
        return self._do(self._core.decide, proposal_id, False, by, reason)

    def read_session(self, session_id: str, *, principal: str | None = None) -> list[Message]:
        """A session's messages; none if there is no such session."""
        return self._do(self._core.read_session, session_id, principal)

    def delete_session(self, session_id: str, *, principal: str | None = None) -> bool:
        """Delete a session and its stopped run, and say whether there was one."""
        return self._do(self._core.delete_session, session_id, principal)

    def _execute(self, start: Prompt | Resume, options: dict[str, Any]) -> RunResult[Any]:
        runtime, run = self._core.run(BlockingRuntime, start, options)
        return runtime.complete(run.execute())


class AsyncAgent(_Agent[Output], AsyncClient):
    """A model and its tools, for asyncio. Safe to share between tasks and event loops."""

    _core: AgentCore

    @overload
    async def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> RunResult[Output]: ...
    @overload
    async def run(
        self, prompt: Prompt, *, output_type: TypeForm[T], **options: Unpack[RunOptions]
    ) -> RunResult[T]: ...
    async def run(self, prompt: Prompt, **options: Any) -> RunResult[Any]:
        """Run to a whole answer, or raise an `AgentError`."""
        return await self._execute(prompt, options)

    @overload
    def stream(
        self, prompt: Prompt, *, restart: bool = False, **options: Unpack[RunOptions]
    ) -> AsyncStream[Output]: ...
    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        output_type: TypeForm[T],
        restart: bool = False,
        **options: Unpack[RunOptions],
    ) -> AsyncStream[T]: ...
    def stream(self, prompt: Prompt, **options: Any) -> AsyncStream[Any]:
        """Run while reading events. `restart=True` retries even after text, with `text.discard`."""
        return self._core.stream(AsyncRuntime, AsyncStream, prompt, options)

    @overload
    async def resume(
        self, run_id: str | None, **options: Unpack[ResumeOptions]
    ) -> RunResult[Output]: ...
    @overload
    async def resume(
        self, run_id: str | None, *, output_type: TypeForm[T], **options: Unpack[ResumeOptions]
    ) -> RunResult[T]: ...
    async def resume(self, run_id: str | None, **options: Any) -> RunResult[Any]:
        """Go on with a stopped run. No finished tool runs again."""
        return await self._execute(Resume(run_id), options)

    @overload
    def resume_stream(
        self, run_id: str | None, *, restart: bool = False, **options: Unpack[ResumeOptions]
    ) -> AsyncStream[Output]: ...
    @overload
    def resume_stream(
        self,
        run_id: str | None,
        *,
        output_type: TypeForm[T],
        restart: bool = False,
        **options: Unpack[ResumeOptions],
    ) -> AsyncStream[T]: ...
    def resume_stream(self, run_id: str | None, **options: Any) -> AsyncStream[Any]:
        """`resume`, while reading events."""
        return self._core.stream(AsyncRuntime, AsyncStream, Resume(run_id), options)

    async def approve(self, proposal_id: str, *, by: str) -> Operation:
        """Let a proposed call run on the next `resume`. Only the first decision counts."""
        return await self._do(self._core.decide, proposal_id, True, by, None)

    async def reject(self, proposal_id: str, *, by: str, reason: str | None = None) -> Operation:
        """Refuse a proposed call; the model is told on `resume`. Only the first decision counts."""
        return await self._do(self._core.decide, proposal_id, False, by, reason)

    async def read_session(self, session_id: str, *, principal: str | None = None) -> list[Message]:
        """A session's messages; none if there is no such session."""
        return await self._do(self._core.read_session, session_id, principal)

    async def delete_session(self, session_id: str, *, principal: str | None = None) -> bool:
        """Delete a session and its stopped run, and say whether there was one."""
        return await self._do(self._core.delete_session, session_id, principal)

    async def _execute(self, start: Prompt | Resume, options: dict[str, Any]) -> RunResult[Any]:
        runtime, run = self._core.run(AsyncRuntime, start, options)
        return await runtime.complete(run.execute())
