{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "raild.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "raild.selector" . | nindent 6 }}
  endpoints:
    - port: http
      scheme: http{{ if .Values.https }}s{{ end }}
      interval: {{ .Values.serviceMonitor.interval | quote }}
      # The rules look for this job. No label may change with the pod, or a restart would end each alert and page anew.
      relabelings:
        - {action: replace, targetLabel: job, replacement: raild}
        - action: replace
          targetLabel: instance
          replacement: {{ list (include "raild.name" .) .Release.Namespace .Values.config.cluster | compact | join "." | quote }}
        - {action: labeldrop, regex: pod|container|service|endpoint}
        {{- range .Values.serviceMonitor.endpoint.relabelings }}
        - {{ toJson . }}
        {{- end }}
      {{- with omit .Values.serviceMonitor.endpoint "relabelings" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "raild.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec:
  groups:
    {{- range list "recording" "alert" }}
    {{- range ($.Files.Get (printf "files/%s-rules.yml" .) | fromYaml).groups }}
    {{- list (set . "interval" $.Values.serviceMonitor.interval) | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
{{- $suffix := printf "-dashboard-%s" (base $path | trimSuffix ".json") }}
---
apiVersion: v1
kind: ConfigMap
{{ include "raild.metadata" (merge (dict "root" $ "suffix" $suffix) (pick $.Values.dashboards "labels" "annotations")) }}
data:
  raild-{{ base $path }}: {{ $.Files.Get $path | fromJson | toRawJson | quote }}
{{- end }}
{{- end }}
