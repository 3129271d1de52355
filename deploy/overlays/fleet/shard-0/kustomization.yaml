apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../base
nameSuffix: -shard-0
labels:
  - pairs: {app.kubernetes.io/instance: shard-0}
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: TENSION_SHARD, value: 0/2}
