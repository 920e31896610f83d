# MV-HetGNN's encoders and fusions on DBLP: Table VI of its paper.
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
output: runs/sweeps/dblp-ablations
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
