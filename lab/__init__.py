"""A real pipeline with faults to inject, for testing the graph and the hypotheses."""
