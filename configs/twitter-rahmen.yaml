# RAHMeN as in its paper: the walk loss, and cosine scores.
# Write the tables first: distgraph dataset twitter data/twitter/tables
graph:
  tables: data/twitter/tables
  undirected: true
model:
  name: rahmen
  width: 128
  layers: 1
  dropout: 0.5
  inputs: structural
  structural_width: 128
task:
  kind: skip-gram
train:
  epochs: 4
  steps_per_epoch: 8
  learning_rate: 0.01
  table_learning_rate: 0.1
  weight_decay: 0.0001
output: runs/twitter-rahmen
