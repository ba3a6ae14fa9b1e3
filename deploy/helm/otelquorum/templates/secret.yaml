{{- if not .Values.auth.existingSecret }}
{{- $name := include "otelquorum.name" . }}
{{- /* An upgrade must keep the tokens that clients already have. */}}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "otelquorum.labels" . | nindent 4 }}
data:
  {{- range $key := list "token" "ingest-token" "read-token" }}
  {{ $key }}: {{ get $stored $key | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
