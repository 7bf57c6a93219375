"""Regular expressions, as the three functions that any user could write.

Apart from `task`, which offers them as `task=regex`, this package uses nothing of rft but its public names.
"""

from rft.tasks.regex.editing import repair, reuse
from rft.tasks.regex.grading import grade

__all__ = ["grade", "repair", "reuse"]
