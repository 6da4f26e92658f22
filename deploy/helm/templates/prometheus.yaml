{{- $values := .Values.prometheus }}
{{- $wanted := dict "true" true "auto" (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
{{- $labels := merge (include "bqferry.labels" . | fromYaml) $values.labels }}
{{- if get $wanted (toString $values.serviceMonitor) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "bqferry.name" . }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "bqferry.labels" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: 30s
      authorization:
        credentials: {name: {{ include "bqferry.tokenSecret" . }}, key: token}
{{- end }}
{{- if get $wanted (toString $values.rules) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "bqferry.name" . }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
