"""The Reflection Agent: the loop's reflection stage for wrong answers that the user brings."""

from rft.method.agent.agent import ReflectionAgent, create_reflection_agent

__all__ = ["ReflectionAgent", "create_reflection_agent"]
