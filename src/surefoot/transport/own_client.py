"""An exchange through the user's `http_client=`, of either kind, under either runtime."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx

from surefoot.errors.options import bad_option
from surefoot.redaction import remember_headers
from surefoot.runtime import NEVER, Job, Runtime
from surefoot.transport.endpoint import Endpoint
from surefoot.transport.exchange import Exchange


class OwnClientExchange(Exchange):
    """Each step is a job. A blocking one that is given up on keeps its socket until it returns."""

    _response: httpx.Response | None = None
    _chunks: Any = None
    _job: Job | None = None

    def __init__(
        self,
        runtime: Runtime,
        endpoint: Endpoint,
        seconds: float,
        client: httpx.Client | httpx.AsyncClient,
    ) -> None:
        super().__init__(runtime, endpoint, seconds)
        self._client = client
        self._is_async = isinstance(client, httpx.AsyncClient)

    def _set_alarm(self) -> None:
        """Each step already waits no longer than `until`."""

    def _is_proxied(self) -> bool:
        return False  # the client chooses its own route

    async def _step(self, call: Callable[[], Any]) -> Any:
        self.runtime.check()
        job = self._job = self.runtime.start(call, is_async=self._is_async)
        if not await self.runtime.join(job, self.until):
            self.interrupted = True
            raise TimeoutError
        return job.outcome()

    async def _send(self, request: httpx.Request) -> httpx.Response:
        if self._client.is_closed:
            raise bad_option("http_client", "an httpx client that is still open")
        built = self._client.build_request(
            "POST",
            request.url,
            # A client's own parameters would replace the URL's.
            params=request.url.params if self._client.params else None,
            headers=[*request.headers.raw, (b"accept-encoding", b"identity")],
            content=request.read(),
            timeout=None if self.seconds == NEVER else self.seconds,
        )
        remember_headers(self._client.headers, owner=self._client)
        response: httpx.Response = await self._step(
            lambda: self._client.send(built, stream=True, follow_redirects=False)
        )
        self._response = response
        # A mock transport, or an event hook, may have read the body already.
        stream: Any = response.stream
        if response.is_stream_consumed:
            stream = httpx.ByteStream(response.content)
            response.headers.pop("content-encoding", None)
        self._chunks = aiter(stream) if self._is_async else iter(stream)
        return response

    async def _receive(self) -> bytes | None:
        advance: Any = anext if self._is_async else next
        chunk: bytes | None = await self._step(lambda: advance(self._chunks, None))
        return chunk

    async def close(self) -> None:
        job = self._job
        if job is None:
            return
        if not job.done:  # a step may still succeed after it was given up on
            job.when_done(self._start_closing)
        elif (closing := self._start_closing(job)) is not None:
            await self.runtime.linger(closing)

    def _start_closing(self, last_step: Job) -> Job | None:
        response: httpx.Response | None = self._response or last_step.result
        if response is None or response.is_closed:
            return None
        if self._is_async:
            with suppress(RuntimeError):  # its loop has closed
                return self.runtime.start(response.aclose, is_async=True)
        else:
            with suppress(httpx.HTTPError):
                response.close()
        return None
