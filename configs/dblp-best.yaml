# Past the paper, with self-training. Write the tables first: distgraph dataset dblp data/dblp/tables
graph:
  tables: data/dblp/tables
model:
  name: mv-hetgnn
  fusion: mean
  inputs: {term: ids}
  input_dropout: 0.6
task:
  kind: node-classification
  target: author
  guesses_per_label: 4
  guess_weight: 6
train:
  learning_rate: 0.01
  weight_decay: 0.008
  patience: 60
output: runs/dblp-best
