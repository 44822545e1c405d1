"""OWL-ViT (Minderer et al., 2022), which finds objects by their names or by examples."""
