"""OTLP: bytes to spans, and the gRPC and HTTP receivers."""
