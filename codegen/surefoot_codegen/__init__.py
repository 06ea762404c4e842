"""Turns an error catalogue into Python, Markdown and JSON. Run it as `surefoot-codegen`."""
