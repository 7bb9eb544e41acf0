"""What a node is, whether it is ready, and what to fix. `facts` looks; the other modules judge what it saw."""
