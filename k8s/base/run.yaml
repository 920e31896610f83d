# An ordinary run config. Replace it in your own overlay, as docs/kubernetes.md shows.
graph:
  tables: s3://my-bucket/shop/tables
model:
  name: rahmen
task:
  kind: link-prediction
  target: buys
train:
  deadline: 6h
output: s3://my-bucket/shop/runs

# These two sections must agree with rayjob.yaml.
cluster:
  shards: 2
  workers: 4
  min_workers: 1
  shard_resource: shard
  worker_resource: worker
  wait_seconds: 1800 # a new node has to start and pull the image
monitoring:
  host: 0.0.0.0
  port: 9464
  linger_seconds: 60
