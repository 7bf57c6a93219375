"""The lessons' vectors in 8 bits, which rule out most lessons at a quarter of the reading.

A search for one question in a large memory waits on RAM, and not on arithmetic.
"""

import numpy as np
import torch

# PyTorch's kernel takes whole registers.
_WIDTH_STEP = 64
_ROWS_AT_ONCE = 8192
# The question and the product are each rounded to bfloat16.
_ROUNDING = 0.01


class Sketch:
    def __init__(self, vectors: np.ndarray) -> None:
        """Of unit vectors, or of room for them: those that `update` names are read."""
        self._vectors = vectors
        self._padding = -vectors.shape[1] % _WIDTH_STEP
        self._codes = torch.empty(len(vectors), vectors.shape[1] + self._padding, dtype=torch.int8)
        self._scales = torch.empty(len(vectors), dtype=torch.bfloat16)
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self.error = _ROUNDING
        """No similarity is further from the true one."""

    def update(self, positions: list[int]) -> None:
        for start in range(0, len(positions), _ROWS_AT_ONCE):
            some, self._last = positions[start : start + _ROWS_AT_ONCE], None
            rows = self._padded(self._vectors[some])
            scales = (rows.abs().amax(1, keepdim=True) / 126).bfloat16()
            codes = (rows / scales).round_()
            self._codes[some], self._scales[some] = codes.to(torch.int8), scales[:, 0]
            self.error = max(self.error, _ROUNDING + float((rows - codes * scales).norm(dim=1).max()))

    def similarities(self, vector: np.ndarray, count: int) -> np.ndarray:
        """To the first `count` vectors. A request searches twice, so the last result is kept."""
        if self._last is None or not np.array_equal(self._last[0], vector):
            question = self._padded(vector[None]).bfloat16()
            product = torch._weight_int8pack_mm(question, self._codes[:count], self._scales[:count])
            self._last = vector.copy(), product[0].float().numpy()
        return self._last[1]

    def _padded(self, rows: np.ndarray) -> torch.Tensor:
        return torch.nn.functional.pad(torch.tensor(rows, dtype=torch.float32), (0, self._padding))
