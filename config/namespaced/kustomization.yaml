# kvfleet confined to some namespaces, with Roles in place of its ClusterRole. team-a and team-b are
# examples: give each of yours a folder like theirs, and list it both under resources and in --namespaces.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: kvfleet
      app.kubernetes.io/instance: kvfleet
resources:
  - ../default
  - team-a
  - team-b
patches:
  - target: {kind: Deployment, name: kvfleet}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--namespaces=team-a,team-b"}
  - patch: |-
      {$patch: delete, apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: kvfleet}}
  - patch: |-
      {$patch: delete, apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: kvfleet}}
