"""`otelquorum hook`: checks a coding agent's work when it tries to stop, and sends it back.

The agent starts this program at every prompt and tool call, so it must start fast. Only
`run_checks` and `turn_run` import the rest of otelquorum, and they are imported on first use.
"""
