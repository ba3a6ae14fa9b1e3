"""The task lifecycle: a task is queued, assigned to an agent, verified and closed."""
