streams:
  - brokers: [bootstrap.main.europe-west1.managedkafka.acme.cloud.goog:9092]
    auth: {google: {}}
    topic: orders
    table: raw.orders

alerts:
  webhook: gcpsecretmanager://projects/acme/secrets/slack-webhook
