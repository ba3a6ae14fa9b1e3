{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "otelquorum.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "otelquorum.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "otelquorum.selector" . | nindent 6 }}
{{- end }}
