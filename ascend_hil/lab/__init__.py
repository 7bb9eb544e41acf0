"""What a run works with: its settings, its nodes, their devices, and the processes that reach them."""
