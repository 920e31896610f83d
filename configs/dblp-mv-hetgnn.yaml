# Authors' research areas. Write the tables first: distgraph dataset dblp data/dblp/tables
graph:
  tables: data/dblp/tables
model:
  name: mv-hetgnn
  metapaths:
    - author-paper-author
    - author-paper-term-paper-author
    - author-paper-conference-paper-author
  inputs: {term: ids}
  input_dropout: 0.6
task:
  kind: node-classification
  target: author
  label_propagation: false
  self_training: false
train:
  learning_rate: 0.01
  weight_decay: 0.025
output: runs/dblp
