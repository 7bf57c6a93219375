"""The Reflection Agent, as a script and, in the wheel, as the module `reflection_agent`."""

import sys

from rft.cli import main
from rft.method.agent import ReflectionAgent, create_reflection_agent

__all__ = ["ReflectionAgent", "create_reflection_agent"]

if __name__ == "__main__":
    sys.exit(main(["reflect", *sys.argv[1:]]))
