# RAHMeN under a link loss, scored with pair features.
# Write the tables first: distgraph dataset tissue-ppi data/tissue-ppi/tables
graph:
  tables: data/tissue-ppi/tables
  undirected: true
model:
  name: rahmen
  layers: 1
task:
  kind: link-prediction
  folds: 5
  fold: 0
train:
  epochs: 8
  halve_every: 4
output: runs/tissue-ppi-rahmen-link
