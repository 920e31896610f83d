# Every model on DBLP. The first eight are those of Tables III and IV of MV-HetGNN's paper.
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
output: runs/sweeps/dblp-models
sweep:
  seeds: 3
  metrics: [svm.0.2.macro_f1, svm.macro_f1, test.nmi, test.ari]
  systems:
    metapath2vec:
      model: {name: metapath2vec, metapaths: [author-paper-conference-paper-author]}
      train.epochs: 6
    HERec:
      model: {name: herec, metapaths: [author-paper-conference-paper-author]}
      train.epochs: 8
    GCN:
      model: {name: gcn, layers: 1}
      grid: &each-metapath
        model.metapaths:
          - [author-paper-author]
          - [author-paper-term-paper-author]
          - [author-paper-conference-paper-author]
    GAT: {model: {name: gat, layers: 1}, grid: *each-metapath}
    HAN: {model: {name: han}}
    HGT: {model: {name: hgt, inputs: {term: ids}}}
    MAGNN: {model: {name: magnn, dropout: 0.6}, train.weight_decay: 0.01}
    MV-HetGNN: {train: {learning_rate: 0.01, weight_decay: 0.025}}
    R-GCN: {model: {name: r-gcn}, train.weight_decay: 0.01}
    R-GraphSAGE: {model: {name: r-graphsage}, train.weight_decay: 0.01}
    RAHMeN: {model: {name: rahmen, dropout: 0.6}, train.weight_decay: 0.01}
    GATNE-T: {model: {name: gatne, variant: transductive}, train.epochs: 8}
    GATNE-I: {model: {name: gatne, variant: inductive}, train.epochs: 4}
    MNE: {model: {name: mne}, train.epochs: 8}
    DeepWalk: {model: {name: deepwalk}, train.epochs: 5}
    node2vec: {model: {name: node2vec}, train.epochs: 5}
