# The policy reflects on its own mistakes.
kind: self
