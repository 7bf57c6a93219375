# A number or a LaTeX expression, reached step by step.
name: math
