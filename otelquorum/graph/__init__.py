"""Who feeds whom: spans to edges, their figures over time, and the order of hypotheses."""
