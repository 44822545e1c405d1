"""The tuned CPU kernels: eager layers that run through oneDNN, with their channels last."""
