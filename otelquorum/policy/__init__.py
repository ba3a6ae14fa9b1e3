"""The `workflows:` policy: facts from spans that state none. Pure: no I/O and no clock."""
