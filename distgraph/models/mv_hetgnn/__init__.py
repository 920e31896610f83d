"""MV-HetGNN (Shao et al., 2023): ego-graph encoders for views, fused by autoencoders."""
