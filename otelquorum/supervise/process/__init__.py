"""Starts commands so that none of their processes outlives the supervisor."""
