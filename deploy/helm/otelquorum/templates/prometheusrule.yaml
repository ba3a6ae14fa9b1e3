{{- if .Values.prometheusRule.enabled }}
{{- /* files/alerts.yaml is a symbolic link to deploy/prometheus/alerts.yaml. */}}
{{- $groups := (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "otelquorum.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.prometheusRule.labels (include "otelquorum.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  groups: {{- required "files/alerts.yaml has no rules: copy deploy/prometheus/alerts.yaml over it" $groups | toYaml | nindent 4 }}
{{- end }}
