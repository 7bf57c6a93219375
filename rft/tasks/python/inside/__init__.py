"""Source that runs inside the sandbox, in place of what it lacks. It is read as text, and never imported.

A class named like a module, as `Unittest` is, stands in for it. `rft.tasks.python.standins` hides the names.
"""
