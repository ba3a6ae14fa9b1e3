workflows:
  - name: release_review
    parent: [release_review, LangGraph, invoke_graph, ReAct]
    timeout: 15m
    branches: [tests, security_review, docs]
