{{- range $key, $group := include "bqferry.groups" . | fromYaml }}
{{- $name := printf "%s-%s" (include "bqferry.name" $) $key }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %q" (include "bqferry.labels" $) $key }}
{{- $replicas := dig "replicas" 1 $group | int }}
{{- if and (gt (len $.Values.groups) 1) (not $group.pipelines) }}
{{- fail (printf "groups.%s names no pipelines, so it would run those of the other groups too" $key) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not $group.autoscaling }}
  replicas: {{ $replicas }}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      {{- /* bqferry reads its config once, so a change must replace the pods. */}}
      {{- $checksum := list $.Values.config $.Values.files | toJson | sha256sum }}
      annotations: {{ merge (dict "checksum/config" $checksum) $.Values.podAnnotations | toJson }}
    spec:
      {{- include "bqferry.pod" (dict "root" $ "resources" $group.resources) | nindent 6 }}
          args:
            - serve
            - --listen=:8080
            {{- if not (dig "schedule" true $group) }}
            - --no-schedule
            {{- end }}
            {{- range $group.pipelines }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  # A run in progress is known only to the pod that has it, so its caller should come back there.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- with $group.autoscaling }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  # The lag comes from the pods, so there must always be one.
  minReplicaCount: {{ max 1 $replicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each change moves partitions between pods.
        scaleUp: {stabilizationWindowSeconds: 120}
        scaleDown: {stabilizationWindowSeconds: 900}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling needs prometheus.address" $.Values.prometheus.address | quote }}
        {{- /* Every pod reports the lag of its whole consumer group. */}}
        query: sum(max by (pipeline) (bqferry_backlog_items{kind="stream",namespace="{{ $.Release.Namespace }}",service="{{ $name }}"}))
        threshold: {{ .lagPerReplica | default 100000 | int | quote }}
        ignoreNullValues: "false"
{{- end }}
{{- end }}
