"""L-BFGS (Nocedal 1980), made orthant-wise for an L1 penalty (Andrew and Gao 2007)."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from seqloom.models.kernels import Floats, kernel

_HISTORY, _HALVINGS, _SUFFICIENT = 6, 25, 1e-4
_FIRST_STEP = 0.1
_PERIOD = 10  # iterations over which the relative gain is measured


def minimize(
    loss: Callable[[Floats], tuple[float, Floats]], start: Floats, l1: float, l2: float, scale: Floats, tolerance: float
) -> Iterator[tuple[Floats, float]]:
    """Yields each iterate of loss(x) + l1 Σ|x| + l2 Σx², with that value, until it has converged.

    `scale` is a guess at the diagonal of the inverse Hessian. Rare and frequent features differ in curvature by
    orders of magnitude, and starting from their counts saves most of the iterations.
    """

    def penalized(x: Floats) -> tuple[float, Floats]:
        value, gradient = loss(x)
        _add_times(gradient, 2 * l2, x)
        return value + l2 * _dot(x, x) + (l1 * float(np.abs(x).sum(dtype=np.float64)) if l1 else 0), gradient

    x, (value, gradient) = start, penalized(start)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_HISTORY)
    values = deque([value], maxlen=_PERIOD + 1)
    while len(values) <= _PERIOD or values[0] - value > tolerance * abs(value):
        slope = _pseudo_gradient(x, gradient, l1) if l1 else gradient
        direction = _direction(slope, history, scale)
        if l1:
            direction *= (x != 0) | (direction * slope < 0)
        if not history:  # nothing tells the size of the first step, so it is small
            direction *= _FIRST_STEP / max(float(np.abs(direction).max()), 1e-30)
        orthant = np.sign(np.where(x == 0, direction, x)) if l1 else None
        for halvings in range(_HALVINGS):
            trial = x + direction * 0.5**halvings
            if orthant is not None:
                trial *= trial * orthant > 0
            step, (new_value, new_gradient) = trial - x, penalized(trial)
            if new_value < value + _SUFFICIENT * min(_dot(slope, step), 0):
                break
        else:
            return  # no step gains any more, to rounding
        change = new_gradient - gradient
        if (curvature := _dot(step, change)) > 0:
            history.append((step, change, curvature))
        x, value, gradient = trial, new_value, new_gradient
        values.append(value)
        yield x, value


@kernel
def _dot(left: Floats, right: Floats) -> float:
    """Summed in float64, and not through BLAS, whose threads would go on spinning against the kernels' own."""
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def _add_times(target: Floats, factor: float, values: Floats) -> None:
    for i in range(len(target)):
        target[i] += np.float32(factor) * values[i]


def _pseudo_gradient(x: Floats, gradient: Floats, l1: float) -> Floats:
    """The subgradient of least norm."""
    return gradient + np.where(x == 0, -np.clip(gradient, -l1, l1), l1 * np.sign(x))


def _direction(slope: Floats, history: deque[tuple[Floats, Floats, float]], scale: Floats) -> Floats:
    """The two-loop recursion."""
    direction, shares = -slope, []
    for step, change, curvature in reversed(history):
        shares.append(_dot(step, direction) / curvature)
        _add_times(direction, -shares[-1], change)
    direction *= scale
    if history:
        _, change, curvature = history[-1]
        direction *= curvature / _dot(change, change * scale)
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        _add_times(direction, share - _dot(change, direction) / curvature, step)
    return direction
