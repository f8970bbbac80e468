"""g(K)·r from products with K alone."""

from collections.abc import Callable

import torch
from torch import Tensor


def apply_function(
    multiply: Callable[[Tensor], Tensor], function: Callable[[Tensor], Tensor], start: Tensor, most: int
) -> Tensor | None:
    """Lanczos with full re-orthogonalisation, for a positive semi-definite K and a ``function`` of its eigenvalues.

    It stops when the answer a has settled in the norm aᵀKa, the squared length of the change Jᵀa of the weights.
    None if it has not within ``most`` products.
    """
    size, length = start.numel(), start.double().norm()
    if length == 0:
        return torch.zeros_like(start)
    epsilon = torch.finfo(start.dtype).eps
    tolerance = max(1e-11, 300 * epsilon)
    basis = start.new_zeros(min(size, 32), size, dtype=torch.float64)
    vector, diagonal, beside = start.flatten().double() / length, [], []
    answer, next_check = basis.new_zeros(0), 8
    for count in range(1, min(size, most) + 1):
        if count > len(basis):
            basis = torch.cat([basis, torch.zeros_like(basis[: size - len(basis)])])
        basis[count - 1] = vector
        product = multiply(vector.view(start.shape).to(start.dtype)).flatten().double()
        diagonal.append(float(vector @ product))
        for _ in range(2):
            product -= (basis[:count] @ product) @ basis[:count]
        beside.append(float(product.norm()))
        exhausted = count == size or beside[-1] <= 10 * epsilon * max(diagonal)
        if exhausted or count >= next_check:
            tridiagonal = basis.new_tensor(diagonal).diag() + basis.new_tensor(beside[:-1]).diag(-1)
            values, vectors = torch.linalg.eigh(tridiagonal)
            values = values.clamp_min(0)
            weights = function(values) * vectors[0]
            moved = weights - vectors[: len(answer)].T @ answer
            answer, next_check = vectors @ weights, count + max(4, count // 4)
            if exhausted or values @ moved.square() <= tolerance**2 * (values @ weights.square()):
                return (length * answer @ basis[:count]).view(start.shape).to(start.dtype)
        vector = product / beside[-1]
    return None
