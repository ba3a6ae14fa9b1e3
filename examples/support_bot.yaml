workflows:
  - name: support_bot
    timeout: 5m
    labels: {team: support}
    groups:
      - {of: [faq, escalate, issue_refund], at_least: 1}
    branches:
      - faq
      - escalate
      - issue_refund
      - {id: fraud_check, required_if: issue_refund, before: issue_refund}
