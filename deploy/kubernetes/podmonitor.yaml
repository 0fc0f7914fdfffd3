# For the Prometheus Operator. Without it, use ../prometheus/prometheus.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: claimbus-janitor
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: claimbus-janitor
  podMetricsEndpoints:
    - port: metrics
      interval: 1m
