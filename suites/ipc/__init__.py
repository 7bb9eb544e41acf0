"""verl chooses IPC where it works, and only there."""
