# Every node that turns up, in two shards of two replicas each. Make the secret that ../../base names,
# set the image here and the streams in settings.yaml, and run:
#
#   kubectl apply -k deploy/overlays/fleet
#
# For more shards, copy a shard's directory and list it here. Then give every shard the new number of shards.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - shard-0
  - shard-1
patches:
  - path: settings.yaml
    target: {kind: Deployment}
# With the base's name, the fleet's pods would also be selected by a one-node service in the same namespace.
labels:
  - pairs: {app.kubernetes.io/name: detecting-tension-fleet}
    includeSelectors: true
images:
  - {name: detecting-tension, newName: detecting-tension, newTag: dev}
# For a store whose certificate is from a private authority:
# components: [../../components/private-ca]
