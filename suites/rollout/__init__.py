"""After each update, the inference engine holds the trainer's weights and computes with them."""
