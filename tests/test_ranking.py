import sys
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import in_thread
from surefoot import AgentError, Router, Tool, Toolset


def make(name, description="", **schema):
    return Tool.from_schema(name, description, {"type": "object", **schema}, lambda arguments: None)


def found(router, request, **options):
    return [match.id for match in router.discover(request, **options)]


DESK = [
    make("send_email", "Send a message to a customer."),
    make("refund_order", "Reverse the payment for an order."),
    make("getWeatherForecast", "Tell what the sky will do."),
    make("open_issue", "File a ticket on GitHub."),
    make("book_table", "Reserve a seat at a café."),
    make("analyse_logs", "Look for faults."),
]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("please REFUND it", "refund_order"),
        ("reversing payments", "refund_order"),
        ("weather?", "getWeatherForecast"),
        ("github", "open_issue"),
        ("cafe", "book_table"),
        ("cafe\N{COMBINING ACUTE ACCENT}", "book_table"),
        ("\N{FULLWIDTH LATIN SMALL LETTER S}ky", "getWeatherForecast"),
        ("analytics", "analyse_logs"),
        ("e-mail", "send_email"),
    ],
)
def test_a_word_is_found_however_it_is_written(client, asked, expected):
    assert found(client.router(tools=DESK), asked) == [expected]


@pytest.mark.parametrize("asked", ["zebra", "what will you do for the", "?!"])
def test_a_tool_that_shares_no_content_word_is_left_out(client, asked):
    assert found(client.router(tools=DESK), asked) == []


@pytest.mark.parametrize(
    ("wanted", "other", "asked"),
    [
        ("查询城市的天气预报", "为订单办理退款", "明天上海天气怎么样"),
        ("计算税", "查询天气", "我要交多少税"),
        ("注文を返金します", "天気予報を調べます", "この注文の返金をお願いします"),
        ("メールを送信", "カレンダーを表示", "田中さんにメールして"),
        ("ตรวจสอบสภาพอากาศ", "คืนเงินให้ลูกค้า", "พรุ่งนี้อากาศเป็นอย่างไร"),
        ("날씨를 조회합니다", "주문을 환불합니다", "내일 날씨가 어때"),
        ("Прогноз погоды", "Возврат денег", "Какая завтра ПОГОДА"),
        ("मौसम की जानकारी", "पैसे वापस करें", "कल मौसम कैसा रहेगा"),
        ("حالة الطقس", "استرداد المبلغ", "طقس دبي"),
        ("מזג האוויר", "החזר כספי", "אוויר מחר"),
        ("Πρόγνωση καιρού", "Επιστροφή χρημάτων", "ΚΑΙΡΟΣ"),
        ("Export a PDF", "Send mail", "请导出PDF文件"),
    ],
)
def test_other_scripts(client, wanted, other, asked):
    router = client.router(tools=[make("one", other), make("two", wanted)])
    assert found(router, asked)[0] == "two"


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"invoiceNumber": {"type": "string"}}},
        {"properties": {"x": {"description": "Which invoice."}}},
        {"properties": {"x": {"enum": [None, 3, "invoice"]}}},
        {"properties": {"x": {"anyOf": [{"type": "null"}, {"const": "invoice"}]}, "y": True}},
        {"properties": {"x": {"type": "array", "items": {"properties": {"invoice": {}}}}}},
        {"properties": {"description": {"properties": {"enum": {"description": "invoice"}}}}},
        {
            "properties": {"x": {"$ref": "#/$defs/X"}},
            "$defs": {"X": {"properties": {"invoice": {"$ref": "#/$defs/X"}}}},
        },
    ],
)
def test_parameters_are_searched_at_any_depth(client, schema):
    router = client.router(tools=[*DESK, make("fetch", **schema)])
    assert found(router, "invoices") == ["fetch"]


def test_a_name_counts_more_than_a_description_and_that_more_than_a_parameter(client):
    tools = [
        make("apple", "melon", properties={"lemon": {}}),
        make("melon", "lemon", properties={"apple": {}}),
        make("lemon", "apple", properties={"melon": {}}),
    ]
    assert found(client.router(tools=tools), "lemon") == ["lemon", "melon", "apple"]


def test_word_order_and_small_words_tell_names_apart(client):
    names = ["turn_off", "turn_on", "miles_to_metres", "metres_to_miles"]
    router = client.router(tools=[make(name) for name in names])
    for name in names:
        assert found(router, f"now {name.replace('_', ' ')}")[0] == name


def test_a_number_counts_in_a_description_but_not_in_a_parameter(client):
    tools = [
        make("search", properties={"limit": {"description": "At most 1099."}}),
        make("tax", "File form 1099."),
    ]
    assert found(client.router(tools=tools), "1099") == ["tax"]


def test_one_tool_among_thousands_alike(client):
    tools = [make(f"report_{number}", "Print a report.") for number in range(1000, 3000)]
    router = client.router(tools=tools)
    expected = ["report_2718", "report_1000", "report_1001"]
    assert found(router, "print report 2718", limit=3) == expected


def test_the_scope_applies_before_the_limit(client):
    shop = Toolset("shop", [make(f"refund_{number}", "Refund.") for number in range(20)])
    bank = Toolset("bank", [make("reverse", "Undo a transfer, as for a refund.")])
    router = client.router(tools=[shop, bank])
    assert found(router, "refund", limit=1, sources=["bank"]) == ["bank.reverse"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(min_size=1).filter(str.strip))
def test_any_text_can_be_indexed_and_asked(text):
    with Router(tools=[*DESK, make("odd", f"{text} zebra")]) as router:
        assert "odd" in found(router, f"zebra {text}")


class Topics:
    """An embedder that knows three topics, and records what it is asked."""

    def __init__(self):
        self.batches = []

    def __call__(self, texts):
        self.batches.append(texts)
        topics = [("money", "payment"), ("rain", "sky"), ("hungry", "café")]
        return [[sum(word in text for word in topic) for topic in topics] for text in texts]

    def times_given(self, part):
        return sum(part in text for batch in self.batches for text in batch)


@pytest.fixture(params=["with numpy", "without numpy"])
def topics(request, monkeypatch):
    if request.param == "with numpy":
        pytest.importorskip("numpy")
    else:
        monkeypatch.setitem(sys.modules, "numpy", None)
    return Topics()


def test_an_embedder_finds_tools_by_meaning_and_keywords_still_count(client, topics):
    router = client.router(tools=DESK, embedder=topics)
    assert found(router, "my money back", limit=1) == ["refund_order"]
    assert found(router, "will it rain", limit=1) == ["getWeatherForecast"]
    assert found(router, "github", limit=1) == ["open_issue"]


def test_an_embedder_may_return_an_array_or_a_generator(client):
    numpy = pytest.importorskip("numpy")
    for embedder in (
        lambda texts: numpy.array(Topics()(texts), numpy.float32),
        lambda texts: (tuple(row) for row in Topics()(texts)),
    ):
        router = client.router(tools=DESK, embedder=embedder)
        assert found(router, "hungry", limit=1) == ["book_table"]


def test_tools_are_embedded_once_in_batches_on_first_use(client):
    topics = Topics()
    together = threading.Barrier(4)

    def slow(texts):
        time.sleep(0.01)
        return topics(texts)

    def ask():
        together.wait()
        return found(router, "money", limit=1)

    filler = [make(f"tool_{number}", "Filler.") for number in range(200)]
    router = client.router(tools=[*filler, *DESK], embedder=slow)
    assert topics.batches == []
    asking = [in_thread(ask) for _ in range(4)]
    assert [answer.result() for answer in asking] == [["refund_order"]] * 4
    assert topics.times_given("Filler.") == 200
    assert max(map(len, topics.batches)) == 64


def test_a_failed_batch_is_tried_again_and_finished_ones_are_kept(client):
    topics = Topics()
    failures = [ConnectionError()]

    def flaky(texts):
        if topics.batches and failures:
            raise failures.pop()
        return topics(texts)

    filler = [make(f"tool_{number}", "Filler.") for number in range(100)]
    router = client.router(tools=[*filler, *DESK], embedder=flaky)
    with pytest.raises(AgentError):
        router.discover("money")
    assert found(router, "money", limit=1) == ["refund_order"]
    assert topics.times_given("Filler.") == 100


MALFORMED = {
    "nothing": lambda texts: None,
    "too few": lambda texts: [[1.0]] * (len(texts) - 1),
    "too many": lambda texts: [[1.0]] * (len(texts) + 1),
    "flat": lambda texts: [1.0] * len(texts),
    "nested": lambda texts: [[[1.0]]] * len(texts),
    "empty": lambda texts: [[]] * len(texts),
    "text": lambda texts: texts,
    "nan": lambda texts: [[float("nan")]] * len(texts),
    "infinite": lambda texts: [[float("inf")]] * len(texts),
    "ragged": lambda texts: [[1.0] * len(text) for text in texts],
    "changing": lambda texts: [[1.0] * len(texts)] * len(texts),
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_result_names_the_embedder(client, fault):
    router = client.router(tools=DESK, embedder=MALFORMED[fault])
    with pytest.raises(AgentError, match=r"(?s)embedder.*one vector of finite numbers"):
        router.discover("money")


@pytest.mark.parametrize(("name", "least"), [("bfcl", 94), ("toole", 73)])
def test_recall_on_labelled_requests(client, routing, data, name, least):
    tools, requests = routing.labelled(data / "routing", name)
    assert routing.recall(routing.places(client.router(tools=tools), requests), 10) >= least
