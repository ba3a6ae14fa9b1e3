{{- range $key := list "token" "ingest_token" "read_token" "investigate_token" "operate_token" }}
{{- if hasKey $.Values.settings $key }}
{{- fail (printf "settings.%s would be stored in a ConfigMap: use auth.existingSecret or envFromSecrets" $key) }}
{{- end }}
{{- end }}
{{- if hasKey .Values.settings "database" }}
{{- fail "settings.database would be stored in a ConfigMap: use postgresql.existingSecret" }}
{{- end }}
{{- if or (hasKey .Values.settings "http") (hasKey .Values.settings "grpc") }}
{{- fail "the chart sets the listeners: remove settings.http and settings.grpc" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "otelquorum.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "otelquorum.labels" . | nindent 4 }}
data:
  settings.yaml: |
    {{- toYaml .Values.settings | nindent 4 }}
