"""Whether an expression, as it is written, has gone as far as the reference has. This runs in a worker."""

from collections.abc import Callable
from typing import Any

import sympy

from rft.tasks.maths.asked_form import Form


def has_form(form: Form, gold: Any, answer: Any) -> bool:
    """The reference shows what the problem means, so work that it leaves undone is not asked for."""
    if not (isinstance(gold, sympy.Expr) and isinstance(answer, sympy.Expr)):
        return True
    if form == "factored":
        return _factors(gold) < 2 or (_factors(answer) >= _factors(gold) and _common(answer) <= _common(gold))
    if form == "simplified":
        # `2(k + 1)` is as simple as `2k + 2`.
        alike = (gold, sympy.expand(gold), sympy.factor(gold), sympy.together(gold))
        if _letters(answer) > max(map(_letters, alike)):
            return False
    elif form == "expanded" and not _brackets(gold) and _letters(answer) > _letters(gold):
        return False
    return all(count(answer) == 0 or count(gold) > 0 for count in _UNDONE[form])


def _written(expression: Any, kind: Any) -> list[Any]:
    if not isinstance(expression, kind):
        return [expression]
    return [part for one in expression.args for part in _written(one, kind)]


def _factors(expression: Any) -> int:
    """With their powers. A number counts only where it is whole and has been taken out."""
    powers = (one.as_base_exp() for one in _written(expression, sympy.Mul))
    counted = [(base, power) for base, power in powers if power.is_Integer and base not in (1, -1)]
    if expression.free_symbols:
        numbers = any(base.is_Integer and power > 0 for base, power in counted)
        counted = [(base, power) for base, power in counted if base.free_symbols]
        if len(counted) == 1 and counted[0][1] == 1:
            return 1 + numbers
    return sum(abs(power) * (_factors(base) if base.is_Mul else 1) for base, power in counted)


def _common(expression: Any) -> int:
    """The sums that still have a whole number in common."""
    bases = (one.as_base_exp()[0] for one in _written(expression, sympy.Mul))
    return sum(base.is_Add and sympy.expand(base).primitive()[0].p > 1 for base in bases)


def _letters(expression: Any) -> int:
    return sum(one.is_Symbol for one in sympy.preorder_traversal(expression))


def _counter(is_undone: Callable[[Any], object]) -> Callable[[Any], int]:
    return lambda expression: sum(bool(is_undone(one)) for one in sympy.preorder_traversal(expression))


def _is_root(one: Any) -> bool:
    return bool(one.is_Pow and one.exp.is_Rational and not one.exp.is_Integer)


def _has_bracket(one: Any) -> bool:
    if one.is_Pow:
        return bool(one.base.is_Add and one.exp.is_Integer and one.exp > 1)
    parts = _written(one, sympy.Mul)
    multiplied = [part for part in parts if not (part.is_Pow and part.exp.is_negative)]
    return len(multiplied) > 1 and any(part.is_Add for part in parts)


def _has_arithmetic(one: Any) -> bool:
    if _is_root(one):
        return bool(
            one.base.is_Integer and one.exp > 0 and sympy.Pow(one.base, one.exp).as_coeff_Mul()[0] != 1
        )
    numbers = [part for part in _written(one, sympy.Mul) if part.is_Integer and abs(part) != 1]
    kinds = [sympy.sympify(part).doit().as_coeff_Mul()[1] for part in _written(one, sympy.Add)]
    return len(numbers) > 1 or len(set(kinds)) < len(kinds)


def _divides_by_root(one: Any) -> bool:
    return bool(one.is_Pow and one.exp.is_negative and (_counter(_is_root)(one) or one.has(sympy.I)))


_brackets, _arithmetic = _counter(_has_bracket), _counter(_has_arithmetic)
_UNDONE = {
    "expanded": [_brackets, _arithmetic],
    "rationalised": [_counter(_divides_by_root)],
    "simplified": [_arithmetic],
}
