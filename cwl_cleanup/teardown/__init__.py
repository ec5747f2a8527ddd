"""Ending a step, a run or a dead run. A keeper, the warden and `reap` all run this code.

It decides the order in which resources end. `resources/` knows how to end each one.
"""
