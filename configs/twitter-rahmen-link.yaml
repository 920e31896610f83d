# RAHMeN under a link loss, scored with pair features.
# Write the tables first: distgraph dataset twitter data/twitter/tables
graph:
  tables: data/twitter/tables
  undirected: true
model:
  name: rahmen
  layers: 1
task:
  kind: link-prediction
train:
  epochs: 15
  patience: 5
  halve_every: 6
output: runs/twitter-rahmen-link
