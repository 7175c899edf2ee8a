"""What the executor's methods delegate to. Each module builds on the core and the task's extension points."""
