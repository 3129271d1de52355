# Two replicas of the service. An overlay says which nodes they serve.
#
# They read the connection string, and TENSION_TOKEN if suspend and resume are wanted, from a secret of your own:
#
#   kubectl create secret generic detecting-tension --from-literal=TENSION_STORE='esdb://USER:PASSWORD@eventstore:2113'
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
