# RAHMeN as in its paper: the walk loss, and cosine scores.
# Write the tables first: distgraph dataset tissue-ppi-inductive data/tissue-ppi-inductive/tables --source FOLDER
graph:
  tables: data/tissue-ppi-inductive/tables
  undirected: true
model:
  name: rahmen
  layers: 1
  dropout: 0
  inputs: ids
task:
  kind: skip-gram
  inductive: true
train:
  epochs: 20
  halve_every: 14
  batch_size: 4400
  learning_rate: 0.001
  table_learning_rate: 0.03
output: runs/tissue-ppi-inductive-rahmen
