apiVersion: v1
kind: Service
metadata:
  name: {{ include "otelquorum.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "otelquorum.labels" . | nindent 4 }}
    app.kubernetes.io/component: main
spec:
  selector: {{- include "otelquorum.selector" . | nindent 4 }}
  ports: {{- include "otelquorum.ports" . | nindent 4 }}
---
# One address for each ready replica, so that a Collector can route by trace id.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "otelquorum.name" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "otelquorum.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "otelquorum.selector" . | nindent 4 }}
  ports: {{- include "otelquorum.ports" . | nindent 4 }}
