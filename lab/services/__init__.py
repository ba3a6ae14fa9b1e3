"""The pipeline's services. Each runs as a process of its own."""
