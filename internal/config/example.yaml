# bqferry's config. Try it with `bqferry check`, then `bqferry run` or `bqferry serve`.
# ${VAR} and ${VAR:-default} expand inside values. Paths are relative to this file.

# Where the rows go. The default is a DuckDB file, which needs no account.
warehouse: bqferry.duckdb
# warehouse: bigquery://my-project?location=EU

# The ledger, staging and run state. With DuckDB the default is a folder beside the file.
# bucket: gs://my-project-bqferry

# Of schedules, folder names and "yesterday".
timezone: UTC

# Kafka topics, exactly once. Remove the # from the lines that you need.
streams:
#  - brokers: [localhost:9092]
#    topic: orders
#    table: raw.orders

# Folders of NDJSON files, in s3://, gs:// or on disk.
lakes:
#  - source: s3://my-lake/topics/clicks
#    table: raw.clicks
#    schedule: "*/15 * * * *"

# Hive-partitioned Parquet tables. This one loads into mart.daily_sales.
tables:
#  - source: s3://my-lake/mart/daily_sales
#    lookback_days: 7
#    schedule: "0 3 * * *"

# `serve` needs a login before it listens on any address but this machine's own.
# server:
#   auth: {token: "${BQFERRY_TOKEN}"}

# Alerts for Slack, each once when it is raised and once when it clears.
# alerts:
#   webhook: ${SLACK_WEBHOOK}
