{{/* The name of every resource. It leaves room for a suffix within the limit of 63 characters. */}}
{{- define "otelquorum.name" -}}
{{- $name := ternary .Release.Name (printf "%s-otelquorum" .Release.Name) (contains "otelquorum" .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "otelquorum.selector" -}}
app.kubernetes.io/name: otelquorum
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "otelquorum.labels" -}}
{{ include "otelquorum.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "otelquorum.tokenSecret" -}}
{{ .Values.auth.existingSecret | default (include "otelquorum.name" .) }}
{{- end }}

{{- define "otelquorum.ports" -}}
- {name: otlp-grpc, port: 4317, targetPort: otlp-grpc, appProtocol: grpc}
- {name: http, port: 4318, targetPort: http}
{{- end }}

{{/* A probe of `path`. The kubelet has no client certificate, so where one is needed it only connects. */}}
{{- define "otelquorum.probe" -}}
{{- if (.tls | default dict).client_ca_file -}}
tcpSocket: {port: http}
{{- else -}}
httpGet: {path: {{ .path }}, port: http, scheme: {{ ternary "HTTPS" "HTTP" (not (empty .tls)) }}}
{{- end }}
timeoutSeconds: 5
{{- end }}
