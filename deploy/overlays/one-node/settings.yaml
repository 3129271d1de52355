apiVersion: apps/v1
kind: Deployment
metadata:
  name: detecting-tension
spec:
  template:
    spec:
      containers:
        - name: detecting-tension
          env:
            - {name: TENSION_NODE, value: node_1}
