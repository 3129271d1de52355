apiVersion: apps/v1
kind: Deployment
metadata:
  name: detecting-tension
  labels: {app.kubernetes.io/name: detecting-tension}
spec:
  # Both work at once, and each output is still appended once.
  replicas: 2
  # A new pod catches up before an old one goes.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: detecting-tension}
  template:
    metadata:
      labels: {app.kubernetes.io/name: detecting-tension}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A stop takes at most 5 s.
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: detecting-tension}
      containers:
        - name: detecting-tension
          image: detecting-tension:dev
          args: [run]
          envFrom:
            - secretRef: {name: detecting-tension}
          env:
            - {name: TENSION_LISTEN, value: ":8080"}
          ports:
            - {name: http, containerPort: 8080}
          # Never point this, or a startup probe, at /readyz. A pod that an update has replaced
          # is not ready, and if it were restarted it would take the output stream back.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: "2", memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
