# Letters that nobody needs to look at.
version: 1
rules:
  - name: deleted customers
    endpoint: billing
    error: 'customer \d+ not found'
    keep: 7d
  - name: old pings
    type: Ping
    reason: undecodable
    older_than: 1d12h
