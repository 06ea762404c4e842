"""The wire formats, with no I/O. Each is imported when a model first needs it."""
