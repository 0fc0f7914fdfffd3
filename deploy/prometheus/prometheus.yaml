# Add these to the configuration of a Prometheus that runs in the cluster.
rule_files:
  - rules.yaml

scrape_configs:
  - job_name: claimbus-janitor
    scrape_interval: 1m
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
        regex: claimbus-janitor;metrics
        action: keep
      - source_labels: [__meta_kubernetes_namespace]
        target_label: namespace
