"""The template language: `{field}` is a placeholder, `{{field}}` is that text itself.

Every other brace is plain text, so JSON and Jinja syntax need no escaping.
"""

import re
from dataclasses import dataclass

# `{a.b}`, `{a[0]}`, `{a!r}` and `{a:>9}` are matched too, so that they can be refused.
_BRACED = r"\{(\w++(?:[.\[!:][^{}\s]++)?)\}"
_TOKEN = re.compile(rf"\{{{_BRACED}\}}|{_BRACED}|[{{}}]")


@dataclass(frozen=True)
class Template:
    """A message or a hint, as the catalogue has it."""

    text: str

    @property
    def placeholders(self) -> list[str]:
        """What stands between the braces of each placeholder."""
        return [found[2] for found in _TOKEN.finditer(self.text) if found[2]]

    @property
    def format_string(self) -> str:
        """The same template with every plain brace doubled, which is simpler to read back."""
        return _TOKEN.sub(lambda found: found[0] * (1 if found.lastindex else 2), self.text)
