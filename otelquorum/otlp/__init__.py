"""OTLP: the gRPC and HTTP receivers, and the decoders that turn request bodies into spans."""
