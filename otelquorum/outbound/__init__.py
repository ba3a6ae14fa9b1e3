"""What the daemon sends to other servers: metrics by remote write, and notifications."""
