"""The names of marks: the last time at which something happened to any daemon on the database."""

DISTURBED = "disturbed"  # a restart, an outage or a retryable refusal
BLIND = "blind"  # spans were acknowledged with no policy
HEARD = "heard"  # a span was acknowledged
MATCHED = "matched "  # and a test's label: a span passed that test
FORGOTTEN = "forgotten"  # the newest fact of the purged runs that are no longer remembered
