"""`ascend-hil review`: what a change to verl or slime breaks and fixes. Start with reviewer.py.

What changed:           checkout, change, statements, outline
Which checks to run:    reach_map, choice
Running them:           runner, plugin, tracing, probe, import_each, own_checks
What the results mean:  effects, requirements, usage, bisection
"""
