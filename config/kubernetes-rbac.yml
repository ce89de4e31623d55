# The account with which raild reads jobs and the list of nodes. It can change nothing, and read no Secret.
#
#   kubectl apply -f kubernetes-rbac.yml
#
# docs/kubernetes.md shows how to make a kubeconfig from it, and how to keep it to some namespaces.
apiVersion: v1
kind: Namespace
metadata:
  name: raild
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: raild
  namespace: raild
---
# Kubernetes puts a token that does not expire in here, for a raild outside the cluster. Deleting this revokes it.
# A raild that runs as a pod does not need it.
apiVersion: v1
kind: Secret
metadata:
  name: raild-token
  namespace: raild
  annotations:
    kubernetes.io/service-account.name: raild
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raild-jobs
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # Only a claim tells whether a pod's device is a GPU, and which.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list, watch]
  # To tell a misspelt namespace from an idle one.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raild-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raild-jobs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raild-jobs}
subjects:
  - {kind: ServiceAccount, name: raild, namespace: raild}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raild-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raild-nodes}
subjects:
  - {kind: ServiceAccount, name: raild, namespace: raild}
