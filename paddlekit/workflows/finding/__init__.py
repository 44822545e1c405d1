"""From words to labels: OWL-ViT's thresholds, its drafts, and the small model that they teach."""
