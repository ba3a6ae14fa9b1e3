"""Judges trace files and a test's spans with the daemon's engine, without running a daemon."""
