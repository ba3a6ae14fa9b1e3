"""Discovery: learns agent workflows from spans, lists suspect runs, and drafts a policy.

In the order in which data flows: `sampler` picks the live traces to read, `reading` turns their
spans into observations, `parents` finds the runs, `shape` reduces each run to names and counts,
`history` keeps a workflow's recent runs, `profile` says what is usual, and `draft` proposes a
policy. `worker` drives these steps in the daemon, and `offline/draft.py` does so for files.
"""
