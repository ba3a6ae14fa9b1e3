{{- $name := include "otelquorum.name" . }}
{{- $isSqlite := not .Values.postgresql.existingSecret }}
{{- $tls := .Values.settings.tls }}
{{- if and $isSqlite (gt (int .Values.replicas) 1) }}
{{- fail "more than one replica needs PostgreSQL: set postgresql.existingSecret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "otelquorum.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    # Only one pod at a time can mount SQLite's volume.
    type: {{ ternary "Recreate" "RollingUpdate" $isSqlite }}
  selector:
    matchLabels: {{- include "otelquorum.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "otelquorum.labels" . | nindent 8 }}
      annotations:
        # The daemon reloads the policy, and reads every other setting only at start.
        checksum/settings: {{ omit .Values.settings "workflows" "frameworks" | toYaml | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or a Service would set variables that start with OTELQUORUM_
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: otelquorum
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: http, containerPort: 4318}
          env:
            - {name: OTELQUORUM_CONFIG, value: /etc/otelquorum/settings.yaml}
            {{- range $key := list "token" "ingest-token" "read-token" }}
            - name: OTELQUORUM_{{ $key | upper | replace "-" "_" }}
              valueFrom:
                secretKeyRef: {name: {{ include "otelquorum.tokenSecret" $ | quote }}, key: {{ $key }}}
            {{- end }}
            - name: OTELQUORUM_DATABASE
              {{- if $isSqlite }}
              value: sqlite:////data/otelquorum.db
              {{- else }}
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.postgresql.existingSecret }}, key: {{ quote .Values.postgresql.key }}}
              {{- end }}
          {{- with .Values.envFromSecrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          # The daemon listens only after it has migrated the database, which may take minutes.
          startupProbe:
            {{- include "otelquorum.probe" (dict "path" "/healthz" "tls" $tls) | nindent 12 }}
            periodSeconds: 5
            failureThreshold: 360
          livenessProbe:
            {{- include "otelquorum.probe" (dict "path" "/healthz" "tls" $tls) | nindent 12 }}
            failureThreshold: 6
          readinessProbe:
            {{- include "otelquorum.probe" (dict "path" "/readyz" "tls" $tls) | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            # The whole folder: a file that is mounted with subPath is never updated.
            - {name: settings, mountPath: /etc/otelquorum, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}}
        - name: data
          {{- if $isSqlite }}
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
