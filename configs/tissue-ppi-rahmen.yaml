# RAHMeN as in its paper: the walk loss, and cosine scores.
# Write the tables first: distgraph dataset tissue-ppi data/tissue-ppi/tables
graph:
  tables: data/tissue-ppi/tables
  undirected: true
model:
  name: rahmen
  layers: 1
  dropout: 0
task:
  kind: skip-gram
  folds: 5
  fold: 0
train:
  epochs: 36
  halve_every: 14
  batch_size: 4400
  learning_rate: 0.001
  table_learning_rate: 0.03
output: runs/tissue-ppi-rahmen
