"""The release gate: are these runs enough to ship, for each generation?"""
