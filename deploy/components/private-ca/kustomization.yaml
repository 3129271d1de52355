# Mounts the certificate of a private authority in every pod. Store it first:
#
#   kubectl create configmap detecting-tension-ca --from-file=ca.crt
#
# Then add tlsCaFile=/etc/tension/ca.crt to the connection string.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: detecting-tension}
      spec:
        template:
          spec:
            volumes:
              - name: ca
                configMap: {name: detecting-tension-ca}
            containers:
              - name: detecting-tension
                volumeMounts:
                  - {name: ca, mountPath: /etc/tension, readOnly: true}
