apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: detecting-tension
  labels: {app.kubernetes.io/name: detecting-tension}
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: detecting-tension}
