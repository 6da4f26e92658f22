image: registry.example/bqferry:1

config: |
  warehouse: bigquery://acme?location=EU
  bucket: gs://acme-bqferry
  streams:
    - brokers: [kafka:9092]
      topic: orders
      table: raw.orders
  lakes:
    - source: s3://shop-lake/topics/clicks
      table: raw.clicks
      schema: clicks.json
      start: 2026-01-01
  tables:
    - source: s3://shop-lake/mart/daily_sales

files:
  clicks.json: |
    [{"name": "url", "type": "STRING"}]

groups:
  orders:
    pipelines: [raw.orders]
    replicas: 2
    autoscaling: {maxReplicas: 8}
  files:
    pipelines: [raw.clicks, mart.daily_sales]

envFrom:
  - secretRef: {name: aws-keys}

prometheus:
  serviceMonitor: true
  rules: true
  address: http://prometheus-operated.monitoring:9090
