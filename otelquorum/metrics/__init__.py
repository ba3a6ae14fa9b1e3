"""The Prometheus metrics. Each is declared in exactly one place."""
