{{- if .Values.drain.enabled }}
{{- if not (include "raild.readsJobs" .) }}{{ fail "drain.enabled needs config.jobs.kubernetes" }}{{ end }}
{{- $name := include "raild.name" . }}
{{- $metadata := include "raild.metadata" (dict "root" . "suffix" "-drain") }}
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
---
# All runs share the breaker through this. It has no data here, so an upgrade leaves theirs alone.
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
{{- if .Values.rbac.create }}
{{- $global := include "raild.metadata" (dict "root" . "suffix" "-drain" "global" true) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ $global }}
{{ include "raild.rules" (dict "root" . "file" "kubernetes-drain" "role" "raild-drain") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ $global }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-drain.{{ .Release.Namespace }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-drain, namespace: {{ .Release.Namespace | quote }}}
{{- range $suffix, $verbs := dict "" (list "get") "-drain" (list "get" "patch") }}
{{- $ledger := include "raild.metadata" (dict "root" $ "suffix" (printf "%s-ledger" $suffix)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ $ledger }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-drain], verbs: {{ toJson $verbs }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ $ledger }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}{{ $suffix }}-ledger}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}{{ $suffix }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: CronJob
{{ $metadata }}
spec:
  schedule: {{ .Values.drain.schedule | quote }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 50
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 150
      template:
        metadata:
          labels:
            {{- include "raild.selector" . | nindent 12 }}
            app.kubernetes.io/component: drain
        spec:
          serviceAccountName: {{ $name }}-drain
          restartPolicy: Never
          {{- include "raild.pod" . | nindent 10 }}
          containers:
            - name: drain
              {{- include "raild.image" . | nindent 14 }}
              command: {{ concat (list "raild" "drain" "--apply" "--scheduler" "kubernetes") (toStrings .Values.drain.args) | toJson }}
              env: {{ prepend .Values.drain.env (dict "name" "RAILD_URL" "value" (include "raild.serviceUrl" .)) | toJson }}
              resources: {{ toJson .Values.drain.resources }}
          {{- with .Values.drain.existingSecret }}
              volumeMounts:
                - {name: secrets, mountPath: /etc/raild/secrets, readOnly: true}
          volumes:
            - {name: secrets, secret: {secretName: {{ . | quote }}, defaultMode: 288}}  # 0440
          {{- end }}
{{- end }}
