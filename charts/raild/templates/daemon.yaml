{{- $name := include "raild.name" . }}
{{- $config := include "raild.config" . }}
{{- if hasKey .Values.files "raild.yml" }}{{ fail "files must not have raild.yml, which is made from config" }}{{ end }}
apiVersion: v1
kind: ConfigMap
{{ include "raild.metadata" (dict "root" .) }}
data:
  {{- merge (dict "raild.yml" $config) .Values.files | toYaml | nindent 2 }}
{{- if not .Values.persistence.existingClaim }}
---
# The map, the open findings and the cables' records outlast `helm uninstall`.
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "raild.metadata" (dict "root" . "annotations" (dict "helm.sh/resource-policy" "keep")) }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size | quote }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "raild.metadata" (dict "root" .) }}
spec:
  # The state has one writer, so the old pod ends before the new one starts.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "raild.selector" . | nindent 6 }}
      app.kubernetes.io/component: daemon
  template:
    metadata:
      labels:
        {{- include "raild.selector" . | nindent 8 }}
        app.kubernetes.io/component: daemon
      annotations:
        # An upgrade restarts raild if any of these has changed.
        checksum/config: {{ list $config .Values.files | toJson | sha256sum | quote }}
        {{- with .Values.existingSecret }}
        raild/secret-version: {{ dig "metadata" "resourceVersion" "" (lookup "v1" "Secret" $.Release.Namespace .) | quote }}
        {{- end }}
        {{- range $key, $value := .Values.podAnnotations }}
        {{ $key }}: {{ $value | quote }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "raild.pod" . | nindent 6 }}
      containers:
        - name: raild
          {{- include "raild.image" . | nindent 10 }}
          command: [raild, run, -c, /etc/raild/raild.yml]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: http, containerPort: 17245}
          # raild listens once it has loaded its state, and the salvage of a large file may take 15 minutes.
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 5
            failureThreshold: 180
          # A daemon that is blind, or has not yet tried every target, must stay in reach: it says so itself.
          readinessProbe:
            tcpSocket: {port: http}
            timeoutSeconds: 5
          # The route fails only when evaluation has stopped. Five minutes let RaildStale page first.
          livenessProbe:
            {{- if .Values.config.web_config_file }}
            # The kubelet has no password or client certificate, and would take a refusal for a failure.
            tcpSocket: {port: http}
            {{- else }}
            httpGet: {path: /-/healthy, port: http}
            {{- end }}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/raild, readOnly: true}
            - {name: state, mountPath: /var/lib/raild}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.existingSecret }}
            - {name: secrets, mountPath: /etc/raild/secrets, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: state, persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.existingSecret }}
        - {name: secrets, secret: {secretName: {{ . | quote }}, defaultMode: 288}}  # 0440
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "raild.metadata" (dict "root" .) }}
spec:
  selector:
    {{- include "raild.selector" . | nindent 4 }}
    app.kubernetes.io/component: daemon
  ports:
    - {name: http, port: 17245, targetPort: http}
{{- with .Values.ingress }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "raild.metadata" (dict "root" $ "annotations" .annotations) }}
spec:
  {{- with .className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {hosts: [{{ .host | quote }}], secretName: {{ .tlsSecret | quote }}}
  {{- end }}
  rules:
    - host: {{ .host | quote }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: {{ $name }}, port: {name: http}}}}
{{- end }}
{{- end }}
