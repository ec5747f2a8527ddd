"""How to end each kind of thing that a run may leave, and how to prove that it is gone.

This code runs in whichever process does the teardown: a keeper, the warden or `reap`. The runner
uses it only to make records. `processes/` and `containers/` belong to a step. The kinds listed in
`kinds.py` belong to the run, and are registered with its warden.
"""
