"""Every key a catalogue may have. The loader and the JSON Schema both come from here."""

from surefoot_codegen.shapes import Choice, Flag, Key, ListOf, MapOf, Number, Record, Text, Word

_TYPES = ("str", "int", "float", "bool", "list[str]")
_CLASS = Word("[A-Z][A-Za-z0-9_]+", "CardDeclinedError")
_LOWER = Word("[a-z][A-Za-z0-9_]*", "card_declined")

_RANGE = Record(
    "a range",
    {
        "name": Key(Text(), "The group's heading in the reference.", required=True),
        "start": Key(
            Number(),
            "Its first number. It ends with that thousand, or where the next range starts.",
            required=True,
        ),
        "summary": Key(Text(), "What its errors have in common."),
    },
)

_ENTRY = Record(
    "an entry",
    {
        "name": Key(Word("[A-Z][A-Z0-9_]*", "CARD_DECLINED"), "The enum member.", required=True),
        "number": Key(Number(), "Unique, inside a range, and never reused.", required=True),
        "code": Key(
            Word("[a-z][a-z0-9_.-]*", "card_declined"),
            "The value of error.code. Default: the name in lower case.",
        ),
        "class": Key(_CLASS, "The exception class. Default: the name in CamelCase, plus Error."),
        "parent": Key(_CLASS, "A class of this catalogue or of the SDK. Default: ModuleError."),
        "retryable": Key(Flag(), "May the same call be made again? Default: the parent's."),
        "side_effect_state": Key(
            Choice(("not_started", "unknown", "completed")),
            "What took effect, when a tool raises it. Default: the parent's.",
        ),
        "summary": Key(Text(), "One sentence for the docstring and the reference."),
        "fields": Key(
            MapOf("field", _LOWER, Choice((*_TYPES, *(f"{name}?" for name in _TYPES)))),
            "Typed values that the error carries. A ? marks one as optional.",
        ),
        "attributes": Key(
            ListOf(_LOWER), "Untyped attributes that code sets later. They are not metadata."
        ),
        "message": Key(
            ListOf(Text(), or_one=True, may_be_empty=False),
            "Text with {field} placeholders. Of several, the first that can be filled is used.",
        ),
        "hint": Key(ListOf(Text(), or_one=True), "What to do about it; written like message."),
        "factory": Key(_LOWER, "The name of a function that makes this error."),
        "factory_takes": Key(
            Choice(("fields", "message")),
            "The factory's parameters. Default: fields if there is a message, else message.",
        ),
        "deprecated": Key(Flag(otherwise=Text()), "true, or what to use instead."),
    },
)

CATALOGUE = Record(
    "a catalogue",
    {
        "errors": Key(ListOf(_ENTRY, may_be_empty=False), "The entries.", required=True),
        "ranges": Key(ListOf(_RANGE), "Groups of numbers. The SDK's need no declaring."),
        "enum": Key(_CLASS, "The name of the enum of codes. Default: ErrorCode."),
        "retired": Key(ListOf(Number()), "Numbers of removed entries, never to be used again."),
        "sdk": Key(Flag(), "Marks Surefoot's own catalogue. Leave it out of yours."),
    },
    ignored_prefix="x-",  # a place to keep anchors
)
