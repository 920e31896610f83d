# A short run on a large generated graph, to measure memory and traffic. Write the tables first:
# python benchmarks/peers/make_graph.py data/generated/tables --scale 1
graph:
  tables: data/generated/tables
model:
  name: r-graphsage
  dropout: 0
task:
  kind: node-classification
  protocols: false
  label_propagation: false
  self_training: false
train:
  epochs: 2
  steps_per_epoch: 25
  learning_rate: 0.01
  checkpoint_seconds: 600
cluster:
  shards: 4
  workers: 2
output: runs/generated
