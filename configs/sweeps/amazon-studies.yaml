# RAHMeN's paper's studies of sensitivity: one setting varies in each system.
# Write the tables first: distgraph dataset amazon data/amazon/tables
graph:
  tables: data/amazon/tables
  undirected: true
model:
  name: rahmen
  inputs: structural
task:
  kind: skip-gram
  keep_echoes: true
  ranked_nodes: 0
train:
  epochs: 5
  batch_size: 1820
  learning_rate: 0.005
  table_learning_rate: 0.02
output: runs/sweeps/amazon-studies
sweep:
  seeds: 3
  metrics: [auc, f1]
  systems:
    Width: {grid: {model.width: [4, 16, 64, 128]}}
    Fan-out: {grid: {train.fanout: [1, 3, 10, all]}}
    Depth: {grid: {model.layers: [1, 2, 3]}}
    Attention size: {grid: {model.attention_width: [2, 20, 80]}}
