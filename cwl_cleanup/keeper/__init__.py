"""What runs in a keeper: the parent of one step's processes, which ends them and proves it.

The warden forks the keepers, and is the only code that imports this folder. Windows cannot fork,
so there a `Keeper` is an object in the warden's own process.
"""
