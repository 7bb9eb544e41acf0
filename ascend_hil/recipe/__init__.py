"""`ascend-hil recipe`: reads a user's job, plans a small run of it, and answers from that run's record.

text -> paste -> composing -> values (no secret goes further) -> planning -> suites/recipe runs the plan -> answer
"""
