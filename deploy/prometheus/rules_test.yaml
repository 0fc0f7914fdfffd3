# promtool test rules rules_test.yaml
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy system is silent
    interval: 1m
    input_series:
      - {series: 'up{job="claimbus-janitor"}', values: 1x300}
      - {series: 'claimbus_broker_up', values: 1x300}
      - {series: 'claimbus_store_errors', values: 0x300}
      - {series: 'claimbus_held_bytes', values: 1000x300}
      - {series: 'claimbus_janitor_errors', values: 0x300}
      - {series: 'claimbus_janitor_last_run_timestamp_seconds', values: 0+60x300}
      - {series: 'claimbus_queue_dead_letters{queue="a"}', values: 0x300}
      - {series: 'claimbus_queue_waiting_messages{queue="a"}', values: 50x300}
      - {series: 'claimbus_queue_oldest_message_age_seconds{queue="a"}', values: 20x300}
      - {series: 'claimbus_queue_state{queue="a", state="running"}', values: 1x300}
      - {series: 'claimbus_queue_waiting_messages{queue="idle"}', values: 0x300}
      - {series: 'claimbus_queue_state{queue="idle", state="stopped"}', values: 1x300}
      - {series: 'claimbus_outbox_state{outbox="o", state="running"}', values: 1x300}
      - {series: 'claimbus_outbox_oldest_message_age_seconds{outbox="o"}', values: 0x300}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 5h, exp_samples: []}

  - name: queues that nobody reads, across a new pod
    interval: 1m
    input_series:
      - {series: 'claimbus_queue_waiting_messages{queue="billing", pod="a"}', values: 7x5 stale}
      - {series: 'claimbus_queue_state{queue="billing", state="stopped", pod="a"}', values: 1x5 stale}
      - {series: 'claimbus_queue_waiting_messages{queue="billing", pod="b"}', values: _x5 7x30}
      - {series: 'claimbus_queue_state{queue="billing", state="stopped", pod="b"}', values: _x5 1x30}
      - {series: 'claimbus_queue_waiting_messages{queue="biling"}', values: 1x30}
      - {series: 'claimbus_queue_state{queue="biling", state="never read"}', values: 1x30}
    alert_rule_test:
      - eval_time: 5m
        alertname: ClaimbusEndpointStopped
      - eval_time: 11m
        alertname: ClaimbusEndpointStopped
        exp_alerts:
          - exp_labels: {severity: critical, queue: billing}
            exp_annotations: {summary: "billing has 7 waiting messages, and its endpoint is not running."}
      - eval_time: 11m
        alertname: ClaimbusQueueNeverRead
        exp_alerts:
          - exp_labels: {severity: critical, queue: biling}
            exp_annotations: {summary: "No endpoint has ever read biling. Check its name in the senders."}

  - name: backlogs and dead letters
    interval: 1m
    input_series:
      - {series: 'claimbus_queue_dead_letters{queue="a"}', values: 0 3x90}
      - {series: 'claimbus_queue_waiting_messages{queue="a"}', values: 20000x90}
      - {series: 'claimbus_queue_oldest_message_age_seconds{queue="a"}', values: 0+60x90}
      - {series: 'claimbus_outbox_oldest_message_age_seconds{outbox="o"}', values: 600x90}
      - {series: 'claimbus_outbox_state{outbox="p", state="stopped"}', values: 1x90}
    alert_rule_test:
      - eval_time: 2m
        alertname: ClaimbusDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations: {summary: "a has 3 dead letters. See claimbus dead analyze."}
      - eval_time: 1h
        alertname: ClaimbusQueueBehind
      - eval_time: 75m
        alertname: ClaimbusQueueBehind
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations: {summary: "A message has waited in a for over an hour."}
      - eval_time: 61m
        alertname: ClaimbusQueueBacklog
        exp_alerts:
          - exp_labels: {severity: warning, queue: a}
            exp_annotations: {summary: "a has had over 10,000 waiting messages for an hour."}
      - eval_time: 1m
        alertname: ClaimbusOutboxBehind
        exp_alerts:
          - exp_labels: {severity: warning, outbox: o}
            exp_annotations: {summary: "Messages are not leaving o. See its relay's log."}
      - eval_time: 11m
        alertname: ClaimbusRelayStopped
        exp_alerts:
          - exp_labels: {severity: warning, outbox: p, state: stopped}
            exp_annotations: {summary: "No relay is running for p."}

  - name: outages and the janitor
    interval: 1m
    input_series:
      - {series: 'up{job="claimbus-janitor"}', values: 1x200 0x30}
      - {series: 'claimbus_broker_up', values: 0x200}
      - {series: 'claimbus_store_errors', values: 2x200}
      - {series: 'claimbus_held_bytes', values: 60000000000x200}
      - {series: 'claimbus_janitor_errors', values: 1x200}
      - {series: 'claimbus_janitor_last_run_timestamp_seconds', values: 0x200}
    alert_rule_test:
      - eval_time: 11m
        alertname: ClaimbusBrokerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The broker does not answer. See claimbus doctor."}
      - eval_time: 11m
        alertname: ClaimbusStoreUnreadable
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The store cannot be read in full. See claimbus status."}
      - eval_time: 1m
        alertname: ClaimbusBlobsHeld
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Over 50 GiB is held past its retention. See claimbus usage."}
      - eval_time: 2h
        alertname: ClaimbusJanitorStopped
      - eval_time: 190m
        alertname: ClaimbusJanitorStopped
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No sweep has ended for three hours."}
      - eval_time: 190m
        alertname: ClaimbusJanitorFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The janitor's sweeps have errors. See its log."}
      - eval_time: 190m
        alertname: ClaimbusMetricsMissing
      - eval_time: 220m
        alertname: ClaimbusMetricsMissing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The janitor is not being scraped, so no other claimbus alert can fire."}
