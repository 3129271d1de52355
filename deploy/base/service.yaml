# Headless, and with the pods that are not ready: those are the ones to look at.
apiVersion: v1
kind: Service
metadata:
  name: detecting-tension
  labels: {app.kubernetes.io/name: detecting-tension}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: detecting-tension}
  ports:
    - {name: http, port: 8080, targetPort: http}
