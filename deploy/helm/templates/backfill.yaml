{{- with .Values.backfill }}
{{- if or .from .to .pipelines }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot be changed, so other values give another name. */}}
  name: {{ include "bqferry.name" $ }}-backfill-{{ toJson $.Values | sha256sum | trunc 6 }}
  labels: {{- include "bqferry.labels" $ | nindent 4 }}
spec:
  completionMode: Indexed
  completions: {{ int .shards }}
  parallelism: {{ int .shards }}
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # A bad config, and days that have no data, are the same on a second try.
      - action: FailIndex
        onExitCodes: {containerName: bqferry, operator: In, values: [2, 99]}
  template:
    metadata:
      labels: {{- include "bqferry.labels" $ | nindent 8 }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "bqferry.pod" (dict "root" $) | nindent 6 }}
          args:
            - run
            - {{ required "a backfill needs backfill.from" .from | print "--from=" | toJson }}
            - {{ required "a backfill needs backfill.to" .to | print "--to=" | toJson }}
            - --shard=$(JOB_COMPLETION_INDEX)/{{ int .shards }}
            {{- if .force }}
            - --force
            {{- end }}
            {{- range .pipelines }}
            - {{ toJson . }}
            {{- else }}
            {{- fail "a backfill needs backfill.pipelines: the lakes and tables to load" }}
            {{- end }}
{{- end }}
{{- end }}
