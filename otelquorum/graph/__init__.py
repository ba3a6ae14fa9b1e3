"""The service dependency graph: builds it from spans, stores its metrics over time, and finds root
causes."""
