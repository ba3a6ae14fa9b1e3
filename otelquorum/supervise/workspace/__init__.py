"""The repository, the agents' worktrees and the supervisor's own folder."""
