"""The metrics about runs, which are stored in the same transaction as their verdicts."""
