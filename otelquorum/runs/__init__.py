"""Records facts and judges their runs in one transaction; fires deadlines and settling."""
