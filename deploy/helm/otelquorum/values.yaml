# docs/kubernetes.md explains these.

# No image is published: build the Dockerfile, and push it to your registry.
image:
  repository: otelquorum
  tag: "" # by default, the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The daemon's settings file (docs/operations.md). It is stored in a ConfigMap, so keep secrets out.
# A change to `workflows` or `frameworks` is reloaded. Any other change restarts the pods.
settings:
  workflows: []

auth:
  # A Secret with the keys token, ingest-token and read-token. If this is empty, the chart generates
  # one. Argo CD and `helm template` cannot read it back, so with those, give your own.
  existingSecret: ""

# Secrets whose keys are variables, such as OTELQUORUM_WEBHOOK_SECRET.
envFromSecrets: []

# More than one needs PostgreSQL.
replicas: 1

postgresql:
  # A Secret that holds postgresql://USER:PASSWORD@HOST/NAME. If this is empty, SQLite is used.
  existingSecret: ""
  key: url

# The volume for SQLite. It must be a block device, and not NFS or the like.
persistence:
  size: 10Gi
  storageClass: ""
  existingClaim: ""

# For the Prometheus Operator. `labels` are those that your Prometheus selects on.
serviceMonitor:
  enabled: false
  labels: {}
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}

resources:
  requests: {cpu: 250m, memory: 512Mi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
# For certificates or runbooks.
extraVolumes: []
extraVolumeMounts: []
