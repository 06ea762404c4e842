"""A support service that streams its answers, and pauses each refund until staff approve it.

    DATABASE_URL=postgresql://... PAYMENTS_URL=https://pay.example.com/refunds \\
        uvicorn --app-dir examples support_service:app --workers 2

It needs fastapi, uvicorn and Surefoot's `postgres` extra. All state is in PostgreSQL, so any
worker can take any request.

The X-Customer and X-Staff headers stand in for authentication. Anybody can send them: replace
`Customer` and `Staff` with your own checks before you deploy this.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import httpx
from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse

from surefoot import AgentError, ApprovalRequiredError, AsyncAgent, AsyncStream, ToolContext, tool
from surefoot.providers import model_from_string
from surefoot.stores import PostgresStore

Customer = Annotated[str, Header(alias="X-Customer", min_length=1)]
Staff = Annotated[str, Header(alias="X-Staff", min_length=1)]
STATUS_CODES = {"not_found": 404, "conflict": 409, "approval_expired": 410}


# A plain `def` runs on to its end if the customer leaves, and the ledger then gets its outcome.
@tool(needs_approval=True)
def refund(ctx: ToolContext[None], order_id: str, cents: int) -> str:
    """Refund an order of the customer."""
    response = httpx.post(
        os.environ["PAYMENTS_URL"],
        json={"customer": ctx.principal, "order_id": order_id, "cents": cents},
        headers={"Idempotency-Key": ctx.operation_id},
        timeout=20,
    )
    response.raise_for_status()
    return f"Refunded {cents} cents."


agent = AsyncAgent(
    name="support",
    instructions="You help the customers of a shop with their orders.",
    model=model_from_string(
        os.getenv("SUREFOOT_MODEL", "openai:gpt-5"), base_url=os.getenv("SUREFOOT_BASE_URL")
    ),
    tools=[refund],
    store=PostgresStore(os.environ["DATABASE_URL"]),
    timeout=120,
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with agent:  # leaving waits for refunds that are under way
        yield


app = FastAPI(lifespan=lifespan)


def event(name: str, **data: object) -> str:
    # As JSON, a line break in the model's text cannot start an event of its own.
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


def failure(error: AgentError) -> dict[str, object]:
    """What a caller may know. The message is written for developers, so it stays here."""
    names = ("code", "retryable", "resumable", "side_effect_state")
    return {name: getattr(error, name) for name in names}


def respond(stream: AsyncStream[str]) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        yield event("run", run_id=stream.run_id)  # first, so that a caller who is cut off has it
        try:
            async with stream:  # a disconnect leaves this block, which stops and stores the run
                async for text in stream.text():
                    yield event("text", text=text)
                result = await stream.result
        except ApprovalRequiredError as pause:
            yield event("paused", run_id=pause.run_id, proposals=[p.id for p in pause.proposals])
        except AgentError as error:
            yield event("error", **failure(error))
        else:
            yield event("done", side_effect_state=result.side_effect_state)

    return StreamingResponse(events(), media_type="text/event-stream")


@app.exception_handler(AgentError)
async def refuse(request: Request, error: AgentError) -> JSONResponse:
    return JSONResponse(
        failure(error), STATUS_CODES.get(error.code, 503 if error.retryable else 400)
    )


@app.post("/sessions/{session_id}")
async def chat(
    session_id: str, message: Annotated[str, Body(embed=True)], customer: Customer
) -> StreamingResponse:
    return respond(agent.stream(message, session_id=session_id, principal=customer))


@app.post("/runs/{run_id}/resume")
async def resume(run_id: str, customer: Customer) -> StreamingResponse:
    return respond(agent.resume_stream(run_id, principal=customer))


@app.get("/proposals")
async def proposals(staff: Staff) -> list[dict[str, object]]:
    return [
        {"id": each.id, "customer": each.principal, "arguments": each.arguments}
        for each in await agent.pending()
    ]


@app.post("/proposals/{proposal_id}")
async def decide(
    proposal_id: str, approve: Annotated[bool, Body(embed=True)], staff: Staff
) -> dict[str, object]:
    operation = await (agent.approve if approve else agent.reject)(proposal_id, by=staff)
    return {"status": operation.status, "decided_by": operation.decided_by}


@app.get("/unresolved")
async def unresolved(staff: Staff) -> list[str]:
    """The refunds that may or may not have been paid. Each id was sent as an idempotency key."""
    return [each.operation_id for each in await agent.unresolved()]
