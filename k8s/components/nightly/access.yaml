apiVersion: v1
kind: ServiceAccount
metadata:
  name: distgraph-nightly
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: distgraph-nightly
rules:
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [get], resourceNames: [distgraph]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: distgraph-nightly
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: distgraph-nightly}
subjects:
  - {kind: ServiceAccount, name: distgraph-nightly}
