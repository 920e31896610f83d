# RAHMeN under a link loss, scored with pair features.
# Write the tables first: distgraph dataset tissue-ppi-inductive data/tissue-ppi-inductive/tables --source FOLDER
graph:
  tables: data/tissue-ppi-inductive/tables
  undirected: true
model:
  name: rahmen
  layers: 1
task:
  kind: link-prediction
  inductive: true
train:
  epochs: 5
output: runs/tissue-ppi-inductive-rahmen-link
