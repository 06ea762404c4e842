"""What the agent and router clients share: options, wiring, and the blocking and async shells."""
