"""The papers' formulas, written out densely in float64 with stock NumPy and PyTorch. No cllight maths is used here."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def f_alpha(values, alpha):
    return (alpha + 1) * values / (alpha * values + values.max())


def fewest(descending, target):
    return next((count for count in range(len(descending)) if descending[:count].sum() >= target), len(descending))


def leading(matrix, threshold):
    left, values, _ = np.linalg.svd(matrix, full_matrices=False)
    return left[:, : fewest(values**2, threshold * (values**2).sum())]


def residual_svd(basis, matrix):
    left, values, _ = np.linalg.svd(matrix - basis @ basis.T @ matrix, full_matrices=False)
    return left, values


def gpm_update(basis, matrix, threshold):
    left, values = residual_svd(basis, matrix)
    count = fewest(values**2, threshold * (matrix**2).sum() - ((basis.T @ matrix) ** 2).sum())
    return np.hstack([basis, left[:, :count]]), values[:count]


def sgp_update(basis, importance, matrix, threshold, alpha):
    """With the surrogate singular values of the SGP paper."""
    left, values, _ = np.linalg.svd(basis @ basis.T @ matrix, full_matrices=False)
    surrogate = np.sqrt(((basis.T @ left) ** 2) @ values**2)
    grown, new = gpm_update(basis, matrix, threshold)
    fresh = f_alpha(np.concatenate([surrogate, new]), alpha)
    return grown, np.minimum(1, fresh + np.concatenate([importance, np.zeros(len(new))]))


def joint_update(basis, matrix, threshold):
    """Appendix C.2 and C.3: the global basis, and the task's own."""
    left, values = residual_svd(basis, matrix)
    scores = np.concatenate([((basis.T @ matrix) ** 2).sum(1), values**2])
    order = np.argsort(-scores)
    chosen = order[: fewest(scores[order], threshold * (matrix**2).sum())]
    candidates = np.hstack([basis, left])
    return np.hstack([basis, candidates[:, np.sort(chosen[chosen >= basis.shape[1]])]]), candidates[:, chosen]


def linear_rule(matrix, threshold, power=1):
    left, values, _ = np.linalg.svd(matrix, full_matrices=False)
    count = max(1, int((np.cumsum(values**power) <= threshold * (values**power).sum()).sum()))
    count = int((values**2 >= 0.9999 * values[count - 1] ** 2).sum())  # a tie is kept whole
    return left[:, :count], values[:count]


def weighted_layers(network):
    return {name: module for name, module in network.named_modules() if isinstance(module, nn.Linear | nn.Conv2d)}


def as_matrix(weight, bias=None):
    """m×d with a convolution's entries in (row, column, channel) order, and the bias last."""
    matrix = weight.permute(0, 2, 3, 1).flatten(1) if weight.ndim == 4 else weight
    return matrix if bias is None else torch.cat([matrix, bias[:, None]], 1)


def from_matrix(matrix, weight):
    columns = matrix[:, : weight[0].numel()]
    shaped = columns.reshape(len(weight), *weight.shape[2:], -1).permute(0, 3, 1, 2) if weight.ndim == 4 else columns
    return shaped, matrix[:, -1]


def layer_matrix(values, name):
    return as_matrix(values[f"{name}.weight"], values.get(f"{name}.bias"))


def with_matrix(values, name, matrix):
    weight, bias = from_matrix(matrix, values[f"{name}.weight"])
    return values | {f"{name}.weight": weight} | ({f"{name}.bias": bias} if f"{name}.bias" in values else {})


def representation(module, x):
    """R, d×N."""
    if isinstance(module, nn.Conv2d):
        patches = F.unfold(x, module.kernel_size, module.dilation, module.padding, module.stride)
        patches = patches.view(
            len(x), module.groups, -1, module.kernel_size[0] * module.kernel_size[1], patches.shape[-1]
        )
        x = patches.permute(0, 1, 4, 3, 2).flatten(3)
    rows = x.reshape(-1, x.shape[-1])
    return (rows if module.bias is None else F.pad(rows, (0, 1), value=1.0)).T


def layer_inputs(network, x):
    seen = {}
    hooks = [
        module.register_forward_pre_hook(lambda _, inputs, name=name: seen.update({name: inputs[0].detach().clone()}))
        for name, module in weighted_layers(network).items()
    ]
    network(x)
    for hook in hooks:
        hook.remove()
    return seen


def gradients(loss, values, create_graph=False):
    found = torch.autograd.grad(loss, list(values.values()), create_graph=create_graph, materialize_grads=True)
    return dict(zip(values, found, strict=True))


def jacobian(network, x, parameters=None):
    """(examples · outputs) × parameters, one backward pass a row."""
    parameters = parameters or [each for each in network.parameters() if each.requires_grad]
    rows = []
    with torch.enable_grad():
        for output in network(x).flatten():
            parts = torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
            rows.append(torch.cat([part.flatten() for part in parts]))
    return torch.stack(rows)
