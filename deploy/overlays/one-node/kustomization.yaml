# One node's service. Make the secret that ../../base names, set the image here and the node's id in settings.yaml, and run:
#
#   kubectl apply -k deploy/overlays/one-node
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - path: settings.yaml
images:
  - {name: detecting-tension, newName: detecting-tension, newTag: dev}
# For a store whose certificate is from a private authority:
# components: [../../components/private-ca]
