"""Real fixes from verl's history, undone one at a time, to measure how many the checks notice."""
