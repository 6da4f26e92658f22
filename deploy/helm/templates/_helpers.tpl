{{/* Short enough to take a group's name within 63 characters. */}}
{{- define "bqferry.name" -}}
{{- ternary .Release.Name (print .Release.Name "-bqferry") (contains "bqferry" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "bqferry.labels" -}}
app.kubernetes.io/name: bqferry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "bqferry.groups" -}}
{{- .Values.groups | default (dict "all" dict) | toYaml -}}
{{- end }}

{{- define "bqferry.tokenSecret" -}}
{{- .Values.tokenSecret | default (include "bqferry.name" .) -}}
{{- end }}

{{/* A pod listens on all its addresses, which bqferry does only with a login. */}}
{{- define "bqferry.config" -}}
{{- $config := required "config is required: --set-file config=bqferry.yaml" .Values.config | trimPrefix "\ufeff" -}}
{{- $config -}}
{{- if not (regexMatch "(?m)^[\"']?server[\"']? *:" $config) }}
server: {auth: {token: "${BQFERRY_TOKEN}"}}
{{ end -}}
{{- end }}

{{/* The spec of a pod, as far as the keys of its one container. It takes root and resources. */}}
{{- define "bqferry.pod" -}}
{{- $values := .root.Values -}}
serviceAccountName: {{ $values.serviceAccount.name | default (include "bqferry.name" .root) }}
automountServiceAccountToken: false
# Kubernetes would make variables that start with BQFERRY_ from the names of the services.
enableServiceLinks: false
terminationGracePeriodSeconds: 15
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
volumes:
  - name: config
    configMap: {name: {{ include "bqferry.name" .root }}}
  - name: tmp
    emptyDir: {}
  {{- range $values.volumes }}
  - {{ toJson . }}
  {{- end }}
containers:
  - name: bqferry
    image: {{ required "image is required: build the Dockerfile, and push it to your registry" $values.image | quote }}
    imagePullPolicy: {{ $values.imagePullPolicy }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    resources: {{ .resources | default $values.resources | toJson }}
    env:
      - name: BQFERRY_CONFIG
        value: /etc/bqferry/bqferry.yaml
      - name: BQFERRY_TOKEN
        valueFrom:
          secretKeyRef: {name: {{ include "bqferry.tokenSecret" .root }}, key: token}
      {{- range $values.env }}
      - {{ toJson . }}
      {{- end }}
    envFrom: {{ toJson $values.envFrom }}
    volumeMounts:
      - {name: config, mountPath: /etc/bqferry, readOnly: true}
      - {name: tmp, mountPath: /tmp}
      {{- range $values.volumeMounts }}
      - {{ toJson . }}
      {{- end }}
{{- end }}
