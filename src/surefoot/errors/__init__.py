"""Every error class, `ErrorCode`, and `is_agent_error`. See docs/error-reference.md."""

from surefoot.errors.generated import *  # noqa: F403
from surefoot.errors.generated import __all__ as __all__
