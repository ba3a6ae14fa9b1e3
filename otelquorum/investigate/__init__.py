"""The investigator: answers a question about an incident or about telemetry, with evidence. Code
writes every query; the optional language model only picks from lists."""
