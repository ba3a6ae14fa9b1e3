"""A task's life: queued, given to an agent, verified and closed."""
