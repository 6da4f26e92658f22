timezone: Europe/Berlin

lakes:
  - source: s3://shop-lake/topics/clicks?region=eu-west-1
    table: raw.clicks
    start: 2026-01-01
  - source: s3://shop-lake/topics/searches?region=eu-west-1
    table: raw.searches

tables:
  - source: s3://shop-lake/mart/daily_sales?region=eu-west-1
    lookback_days: 7
