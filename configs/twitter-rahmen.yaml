# RAHMeN as in its paper: the walk loss, and cosine scores.
# Write the tables first: distgraph dataset twitter data/twitter/tables
graph:
  tables: data/twitter/tables
  undirected: true
model:
  name: rahmen
  layers: 1
  inputs: structural
  dropout: 0.3
task:
  kind: skip-gram
train:
  epochs: 6
output: runs/twitter-rahmen
