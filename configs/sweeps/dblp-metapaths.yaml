# The length and number of metapaths: Figure 4 of MV-HetGNN's paper.
# The mean of one view is that view, so the first three systems have no fusion.
graph:
  tables: data/dblp/tables
model:
  name: mv-hetgnn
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
output: runs/sweeps/dblp-metapaths
sweep:
  seeds: 3
  metrics: [svm.macro_f1, svm.micro_f1, test.nmi, test.ari]
  systems:
    APA alone: {model.fusion: mean, model.metapaths: [author-paper-author]}
    APTPA alone: {model.fusion: mean, model.metapaths: [author-paper-term-paper-author]}
    APCPA alone: {model.fusion: mean, model.metapaths: [author-paper-conference-paper-author]}
    APA: {model.metapaths: [author-paper-author]}
    APA + APTPA: {model.metapaths: [author-paper-author, author-paper-term-paper-author]}
    APA + APTPA + APCPA:
      model.metapaths:
        - author-paper-author
        - author-paper-term-paper-author
        - author-paper-conference-paper-author
