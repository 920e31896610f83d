# RAHMeN under a link loss, scored with pair features.
# Write the tables first: distgraph dataset amazon data/amazon/tables
graph:
  tables: data/amazon/tables
  undirected: true
model:
  name: rahmen
task:
  kind: link-prediction
train:
  epochs: 8
output: runs/amazon-rahmen-link
