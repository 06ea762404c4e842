import pytest

from surefoot import Tool

pytestmark = [pytest.mark.integration, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def minilm(routing):
    return routing.minilm()


def test_a_request_that_shares_no_word_with_its_tool(client, minilm):
    described = {
        "forecast": "Tell tomorrow's weather.",
        "refund": "Reverse a customer's payment.",
        "translate": "Put text into another language.",
    }
    tools = [Tool.from_schema(*pair, {"type": "object"}, print) for pair in described.items()]
    asked = "I want my money back"
    assert not client.router(tools=tools).discover(asked)
    assert client.router(tools=tools, embedder=minilm).discover(asked)[0].id == "refund"


# The floors are the documented figures, rounded down. The goal for bfcl, 97, is not reached.
@pytest.mark.parametrize(("name", "least"), [("bfcl", 96), ("toole", 86)])
def test_recall_on_labelled_requests(client, routing, data, minilm, name, least):
    tools, requests = routing.labelled(data / "routing", name)
    router = client.router(tools=tools, embedder=minilm)
    assert routing.recall(routing.places(router, requests), 10) >= least
