"""The task and its state machine. `_future` declares every field, transition and extension point."""
