{{- $name := include "bqferry.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "bqferry.labels" . | nindent 4 }}
data:
  bqferry.yaml: {{ include "bqferry.config" . | toJson }}
  {{- range $file, $text := .Values.files }}
  {{ quote $file }}: {{ toJson $text }}
  {{- end }}
{{- if not .Values.tokenSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "bqferry.labels" . | nindent 4 }}
data:
  {{- /* An upgrade keeps the token, since callers have it. */}}
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
{{- if not .Values.serviceAccount.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "bqferry.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
