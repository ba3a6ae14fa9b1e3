"""The policy's rules: from a trace's observations to a run's facts. No I/O and no clock."""
