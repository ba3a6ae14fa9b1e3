{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "otelquorum.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.serviceMonitor.labels (include "otelquorum.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "otelquorum.selector" . | nindent 6 }}
      app.kubernetes.io/component: main
  endpoints:
    - port: http
      interval: 15s
      scheme: {{ ternary "https" "http" (not (empty .Values.settings.tls)) }}
      {{- with .Values.serviceMonitor.tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
      authorization:
        credentials: {name: {{ include "otelquorum.tokenSecret" . | quote }}, key: read-token}
      # The daemon's metrics have their own `service` label, which the target's must not replace.
      honorLabels: true
      relabelings:
        # The alert rules take one job for one deployment, and two namespaces may use the same name.
        - {action: replace, targetLabel: job, replacement: {{ printf "%s/%s" .Release.Namespace (include "otelquorum.name" .) | quote }}}
{{- end }}
