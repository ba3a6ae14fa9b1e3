"""The `workflows:` policy, which derives runs' facts from the spans that frameworks emit.

`reading` turns arriving spans into observations, `state` stores them until a trace can be read as a
whole, and `core` holds the rules that turn them into facts.
"""
