# What all the shards share.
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
            - {name: TENSION_ALL_NODES, value: "true"}
            # A node turns up with the first event in a stream whose name holds {node}.
            - {name: TENSION_STAGING_STREAM, value: "proposing_staging_output-{node}"}
          # This is for up to 1,000 nodes in a shard. For up to 10,000, request 256Mi.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
