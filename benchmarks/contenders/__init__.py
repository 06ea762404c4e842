"""One module for each contender, written as its own documentation suggests.

`build(url, workload, tools, history)` gives a function that makes one run and returns the answer.
It is `async` if the workload is.
"""

import os

LABELS = {
    "ours": "Surefoot",
    "bare_httpx": "bare httpx",
    "openai_loop": "openai, own loop",
    "with_agno": "Agno",
    "with_openai_agents": "OpenAI Agents",
    "with_langchain": "LangChain",
    "with_pydantic_ai": "Pydantic AI",
}
FRAMEWORKS = [name for name in LABELS if name.startswith("with_")]

os.environ.update(
    AGNO_TELEMETRY="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
