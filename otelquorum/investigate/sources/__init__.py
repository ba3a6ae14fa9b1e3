"""What the investigator reads: backends, dashboards and runbooks."""
