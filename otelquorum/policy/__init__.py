"""The `workflows:` policy, which derives the facts of runs from the spans that frameworks emit."""
