"""Readers for trace files that are not OTLP, one module per format. `detect` chooses among them."""
