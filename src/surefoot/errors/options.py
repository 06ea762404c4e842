"""Refusing a bad option."""

from surefoot.errors import ConfigurationError


def bad_option(path: str, expected: str) -> ConfigurationError:
    """The error for an option at `path`. It never holds the value, which may be a secret."""
    return ConfigurationError(path=path, expected=expected, side_effect_state="not_started")
