# "without (instance, pod)" keeps an alert going while the janitor's pod is replaced.
groups:
  - name: claimbus
    rules:
      - alert: ClaimbusDeadLetters
        expr: max without (instance, pod) (claimbus_queue_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has {{ $value }} dead letters. See claimbus dead analyze."

      - alert: ClaimbusEndpointStopped
        expr: >
          max without (instance, pod) (
            claimbus_queue_waiting_messages > 0 and ignoring (state) claimbus_queue_state{state=~"stopped|retired"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} has {{ $value }} waiting messages, and its endpoint is not running."

      - alert: ClaimbusQueueNeverRead
        expr: >
          max without (instance, pod) (
            claimbus_queue_waiting_messages > 0 and ignoring (state) claimbus_queue_state{state="never read"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No endpoint has ever read {{ $labels.queue }}. Check its name in the senders."

      - alert: ClaimbusQueueBehind
        expr: max without (instance, pod) (claimbus_queue_oldest_message_age_seconds) > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A message has waited in {{ $labels.queue }} for over an hour."

      # For brokers that tell no age.
      - alert: ClaimbusQueueBacklog
        expr: max without (instance, pod) (claimbus_queue_waiting_messages) > 10000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has had over 10,000 waiting messages for an hour."

      - alert: ClaimbusOutboxBehind
        expr: max without (instance, pod) (claimbus_outbox_oldest_message_age_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: "Messages are not leaving {{ $labels.outbox }}. See its relay's log."

      - alert: ClaimbusRelayStopped
        expr: max without (instance, pod) (claimbus_outbox_state{state="stopped"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No relay is running for {{ $labels.outbox }}."

      - alert: ClaimbusBrokerDown
        expr: max without (instance, pod) (claimbus_broker_up) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The broker does not answer. See claimbus doctor."

      - alert: ClaimbusStoreUnreadable
        expr: min without (instance, pod) (claimbus_store_errors) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The store cannot be read in full. See claimbus status."

      - alert: ClaimbusBlobsHeld
        expr: max without (instance, pod) (claimbus_held_bytes) > 50 * 2^30
        labels: {severity: warning}
        annotations:
          summary: "Over 50 GiB is held past its retention. See claimbus usage."

      - alert: ClaimbusJanitorStopped
        expr: time() - max without (instance, pod) (claimbus_janitor_last_run_timestamp_seconds) > 3 * 3600
        labels: {severity: warning}
        annotations:
          summary: "No sweep has ended for three hours."

      - alert: ClaimbusJanitorFailing
        expr: max without (instance, pod) (claimbus_janitor_errors) > 0
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "The janitor's sweeps have errors. See its log."

      - alert: ClaimbusMetricsMissing
        expr: absent(up{job="claimbus-janitor"} == 1)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The janitor is not being scraped, so no other claimbus alert can fire."
