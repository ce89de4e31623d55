# Runs `raild drain --apply` every minute. Apply kubernetes-rbac.yml first, and set the image and RAILD_URL below.
# Its account can cordon nodes. It can neither evict nor delete a pod.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: raild-drain
  namespace: raild
---
# All runs share the breaker through this, and the daemon reads their actions from it. If you move or rename
# it, tell the daemon in jobs.kubernetes.drain_ledger.
apiVersion: v1
kind: ConfigMap
metadata:
  name: raild-drain
  namespace: raild
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raild-drain
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raild-drain
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raild-drain}
subjects:
  - {kind: ServiceAccount, name: raild-drain, namespace: raild}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raild-ledger-write
  namespace: raild
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [raild-drain]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raild-ledger-write
  namespace: raild
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raild-ledger-write}
subjects:
  - {kind: ServiceAccount, name: raild-drain, namespace: raild}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raild-ledger-read
  namespace: raild
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [raild-drain]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raild-ledger-read
  namespace: raild
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raild-ledger-read}
subjects:
  - {kind: ServiceAccount, name: raild, namespace: raild}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: raild-drain
  namespace: raild
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 50
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 150
      template:
        spec:
          serviceAccountName: raild-drain
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: drain
              image: registry.invalid/raild
              command: [raild, drain, --apply, --scheduler, kubernetes]
              env:
                - {name: RAILD_URL, value: "http://raild.raild.svc:17245"}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
