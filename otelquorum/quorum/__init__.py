"""What a run owes and whether it was delivered. Pure: no I/O and no clock."""
