"""Fine-tuning a pretrained network: its head first, on frozen features, and then the whole of it, gently."""
