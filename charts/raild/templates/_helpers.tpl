{{/* A CronJob's name may have 52 characters, and "-drain" takes six. */}}
{{- define "raild.name" -}}
{{ ternary .Release.Name (printf "raild-%s" .Release.Name) (hasPrefix "raild" .Release.Name) | replace "." "-" | trunc 46 | trimSuffix "-" }}
{{- end }}

{{- define "raild.selector" -}}
app.kubernetes.io/name: raild
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* It takes the chart as `root`, and may take a `suffix`, `labels`, `annotations`, and `global` for no namespace. */}}
{{- define "raild.metadata" -}}
metadata:
  {{- if .global }}
  name: {{ include "raild.name" .root }}{{ .suffix }}.{{ .root.Release.Namespace }}
  {{- else }}
  name: {{ include "raild.name" .root }}{{ .suffix }}
  {{- end }}
  {{- if or .namespace (not .global) }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "raild.selector" .root | nindent 4 }}
    app.kubernetes.io/managed-by: {{ .root.Release.Service }}
    {{- range $key, $value := .labels }}
    {{ $key }}: {{ $value | quote }}
    {{- end }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "raild.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "raild.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "raild.serviceUrl" -}}
http{{ if .Values.https }}s{{ end }}://{{ include "raild.name" . }}.{{ .Release.Namespace }}.svc:17245
{{- end }}

{{- define "raild.url" -}}
{{- if .Values.config.external_url }}{{ .Values.config.external_url }}
{{- else if .Values.ingress.host }}http{{ if .Values.ingress.tlsSecret }}s{{ end }}://{{ .Values.ingress.host }}
{{- else }}{{ include "raild.serviceUrl" . }}
{{- end }}
{{- end }}

{{/* This is "yes" if raild reads jobs from Kubernetes. The section may be empty, which Helm takes for false. */}}
{{- define "raild.readsJobs" -}}
{{ if kindIs "map" (get (.Values.config.jobs | default dict) "kubernetes") }}yes{{ end }}
{{- end }}

{{- define "raild.config" -}}
{{- $config := deepCopy .Values.config }}
{{- range list "listen" "state_dir" }}
{{- if hasKey $config . }}{{ fail (printf "config.%s is set by the chart; remove it" .) }}{{ end }}
{{- end }}
{{- with regexFind "\"(community|token|passphrase|(privacy_)?password)\":" (toJson $config) | trimAll "\":" }}
{{- fail (printf "config has a %s, which a ConfigMap would show; put it in existingSecret, and give %s_file: secrets/KEY" . .) }}
{{- end }}
{{- if contains "PRIVATE KEY" (toJson (list $config .Values.files)) }}
{{- fail "config or files has a private key, which a ConfigMap would show; put it in existingSecret" }}
{{- end }}
{{- if and (not .Values.existingSecret) (regexMatch "\"(/etc/raild/)?secrets/" (toJson $config)) }}
{{- fail "config names a file in secrets/, so set existingSecret to the Secret that has it" }}
{{- end }}
{{- $_ := merge $config (dict "listen" ":17245" "state_dir" "/var/lib/raild/state" "external_url" (include "raild.url" .)) }}
{{- if include "raild.readsJobs" . }}
{{- $_ := set $config.jobs.kubernetes "drain_ledger" (printf "%s/%s-drain" .Release.Namespace (include "raild.name" .)) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* It gives the rules of the role named `role` in the shipped manifest `file`, so that rights are written only once. */}}
{{- define "raild.rules" -}}
{{- range splitList "\n---\n" (.root.Files.Get (printf "files/%s.yml" .file)) }}
{{- $found := fromYaml . }}
{{- if and (eq $found.kind "ClusterRole") (eq $found.metadata.name $.role) }}rules:
{{ toYaml $found.rules }}
{{- end }}
{{- end }}
{{- end }}
