name: sparse_gp
