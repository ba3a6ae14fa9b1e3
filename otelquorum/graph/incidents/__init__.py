"""Incidents: faults that are detected continuously, and stored for as long as they last."""
