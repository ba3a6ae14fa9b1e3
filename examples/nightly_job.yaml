workflows:
  - name: nightly_digest
    timeout: 1h
    expect: {every: 24h, grace: 30m}
    branches:
      - {id: collect, before: publish}
      - publish
