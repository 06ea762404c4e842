"""The agent: a model and tools in a loop, whose runs can stop and go on."""
