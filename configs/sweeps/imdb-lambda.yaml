# The weight of MV-HetGNN's reconstruction loss: Figure 5b of its paper.
graph:
  tables: data/imdb/tables
model:
  name: mv-hetgnn
  metapaths:
    - movie-director-movie
    - movie-actor-movie
    - movie-director-movie-actor-movie
    - movie-actor-movie-director-movie
  dropout: 0.2
  input_dropout: 0.8
  reconstruction: 0.2
task:
  kind: node-classification
  target: movie
  label_propagation: false
  self_training: false
train:
  learning_rate: 0.0015
  weight_decay: 0.02
  patience: 40
output: runs/sweeps/imdb-lambda
sweep:
  seeds: 3
  metrics: [svm.macro_f1, svm.micro_f1, test.nmi, test.ari]
  grid: {model.reconstruction: [0, 0.05, 0.2, 1, 5, 20]}
