# One janitor for each store. It sweeps hourly, and serves the metrics that
# ../prometheus/rules.yaml alerts on.
#
# It needs a Secret named claimbus, with CLAIMBUS_STORE and CLAIMBUS_TRANSPORT.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: claimbus-janitor # give it the store's credentials
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: claimbus-janitor
spec:
  replicas: 1 # more are safe, and only repeat the work
  selector:
    matchLabels:
      app.kubernetes.io/name: claimbus-janitor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: claimbus-janitor
    spec:
      serviceAccountName: claimbus-janitor
      # A Service named claimbus would otherwise add CLAIMBUS_* variables.
      enableServiceLinks: false
      containers:
        - name: janitor
          image: registry.example.com/claimbus:latest
          command: [databus-janitor]
          args: [--json, --every=1h, "--listen=:9464"]
          envFrom:
            - secretRef: {name: claimbus}
          ports:
            - {name: metrics, containerPort: 9464}
          # The port opens once the store has answered.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
