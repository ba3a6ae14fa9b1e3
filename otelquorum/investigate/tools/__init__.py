"""The typed tools. Each takes values from fixed lists, builds its own query and summarises the
reply."""
