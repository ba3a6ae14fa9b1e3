{{- range $key := list "token" "ingest_token" "read_token" "investigate_token" "operate_token" "notify_url" }}
{{- if hasKey $.Values.settings $key }}
{{- fail (printf "settings.%s would be stored in a ConfigMap: use auth.existingSecret or envFromSecrets" $key) }}
{{- end }}
{{- end }}
{{- range $name, $section := .Values.settings }}
{{- range $entry := ternary $section (list $section) (kindIs "slice" $section) }}
{{- range $key := list "token" "password" "secret" (ternary "url" "" (eq $name "notify")) }}
{{- if and (kindIs "map" $entry) (hasKey $entry $key) }}
{{- fail (printf "the %s in settings.%s would be stored in a ConfigMap: give it by a variable (envFromSecrets) or a file (extraVolumes)" $key $name) }}
{{- end }}
{{- end }}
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
