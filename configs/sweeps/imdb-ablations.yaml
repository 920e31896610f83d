# MV-HetGNN's encoders and fusions on IMDb: Table VI of its paper.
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
output: runs/sweeps/imdb-ablations
sweep:
  seeds: 3
  metrics: [svm.macro_f1, svm.micro_f1, test.nmi, test.ari]
  systems:
    MV-HetGNN: {}
    HAN encoder: {model.encoder: han}
    MAGNN encoder: {model.encoder: magnn}
    No TransE: {model.encoder: no-transe}
    Attention encoder: {model.encoder: attention}
    Concat fusion: {model.fusion: concat}
    Mean fusion: {model.fusion: mean}
    Attention fusion: {model.fusion: attention}
    No autoencoder: {model.fusion: no-autoencoder}
    No regulariser: {model.orthogonality: 0}
