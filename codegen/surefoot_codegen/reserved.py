"""Names that a catalogue may not take, because generated code needs them as they are."""

import builtins
import keyword

# The last two exist only on some systems or versions, and a catalogue must work on all.
_BUILTINS = {*dir(builtins), "WindowsError", "PythonFinalizationError"}

MODULE_NAMES = frozenset(
    {
        *("AgentError", "Attempt", "ModuleError", "ModuleErrorBase", "NumberedCode"),
        *("SideEffectState", "Texts", "is_agent_error", "Any", "Mapping", "annotations"),
    }
)

# The hand-written base cannot be imported from here; a test keeps this list in step with it.
ATTRIBUTES = frozenset(
    {
        *("add_note", "args", "attempts", "code", "details", "from_dict", "from_result", "hint"),
        *("message", "metadata", "number", "resumable", "retry_after", "retryable", "run"),
        *("run_id", "self", "side_effect_state", "summary", "to_dict"),
        *("to_result", "what_happened", "with_traceback"),
    }
)


def python_objection(name: str) -> str | None:
    """Why Python code should not define `name`, if it should not."""
    if keyword.iskeyword(name):
        return "is a Python keyword"
    return "hides a Python builtin" if name in _BUILTINS else None
