"""Small modules that every part uses: times, errors, strict models, redaction and TLS."""
