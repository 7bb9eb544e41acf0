"""What a node is: probing a real one, and describing a simulated one."""
