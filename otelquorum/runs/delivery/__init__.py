"""How spans travel to the daemon: which services send them, how late, and whether sampled."""
