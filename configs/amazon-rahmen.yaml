# RAHMeN as in its paper: the walk loss, and cosine scores.
# Write the tables first: distgraph dataset amazon data/amazon/tables
graph:
  tables: data/amazon/tables
  undirected: true
model:
  name: rahmen
  inputs: structural
task:
  kind: skip-gram
  # The published training rows repeat some test edges, and the published scores include that.
  # Use this only to compare with them.
  keep_echoes: true
train:
  epochs: 20
  learning_rate: 0.005
  table_learning_rate: 0.02
output: runs/amazon-rahmen
