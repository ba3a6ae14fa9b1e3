"""The supervisor: runs coding agents on tasks, and closes a task only when its checks pass."""
