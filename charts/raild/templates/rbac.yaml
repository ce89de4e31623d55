{{- $name := include "raild.name" . }}
apiVersion: v1
kind: ServiceAccount
{{ include "raild.metadata" (dict "root" .) }}
{{- if .Values.rbac.create }}
{{- /* Each role is bound in these namespaces, of which "" stands for all. */}}
{{- $roles := dict }}
{{- if or (include "raild.readsJobs" .) (contains "\"kubernetes\":{" (toJson .Values.config)) }}
{{- $_ := set $roles "nodes" (list "") }}
{{- end }}
{{- if include "raild.readsJobs" . }}
{{- $namespaces := .Values.config.jobs.kubernetes.namespaces | default (list "") }}
{{- $_ := set $roles "jobs" (join "," $namespaces | nospace | splitList "," | uniq) }}
{{- end }}
{{- range $role, $namespaces := $roles }}
{{- $suffix := printf "-%s" $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "raild.metadata" (dict "root" $ "suffix" $suffix "global" true) }}
{{ include "raild.rules" (dict "root" $ "file" "kubernetes-rbac" "role" (printf "raild-%s" $role)) }}
{{- range $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not . }}Cluster{{ end }}RoleBinding
{{ include "raild.metadata" (dict "root" $ "suffix" $suffix "global" true "namespace" .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}{{ $suffix }}.{{ $.Release.Namespace }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
