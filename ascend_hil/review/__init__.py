"""`ascend-hil review`: what a change to verl or slime breaks and fixes."""
