"""The subspace of a layer's inputs that past tasks used (Appendix C.2 and C.3 of the projection paper)."""

from typing import Literal

import torch
from torch import Tensor

from cllight.linalg import compress, count_to_reach, extend_basis, principal_directions
from cllight.memory.base import Memory, TensorList

Selection = Literal["residual", "joint"]


def leading_basis(rows: Tensor, threshold: float) -> Tensor:
    """The fewest principal directions of ``rows`` that hold ``threshold`` of their energy, in float64."""
    energy, directions = principal_directions(rows)
    return directions[:, : count_to_reach(energy, threshold * energy.sum())]


def energies(rows: Tensor, basis: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The energy of ``rows`` along each column of ``basis`` and along each residual direction, and those directions."""
    return (rows @ basis.to(rows.dtype)).square().sum(0).double(), *principal_directions(rows, outside=basis)


def residual_count(old: Tensor, new: Tensor, threshold: float) -> int:
    """GPM's rule: how many residual directions bring the whole old basis up to the threshold."""
    return count_to_reach(new, threshold * (old.sum() + new.sum()) - old.sum())


def strongest(energy: Tensor, target: Tensor) -> Tensor:
    """The indices of the fewest entries whose sum reaches ``target``."""
    values, order = energy.sort(descending=True, stable=True)
    return order[: count_to_reach(values, target)]


class FeatureMemory(Memory):
    """One layer's orthonormal basis M, with how each task used it. A task's own basis is some columns of M."""

    basis: Tensor
    sensitivity: Tensor  # for each column m, Σ over tasks of Σᵢⱼ Fᵢⱼ mⱼ², with F the task's diagonal Fisher

    def __init__(self, width: int) -> None:
        super().__init__(basis=torch.empty(width, 0), sensitivity=torch.empty(0))
        self.strengths = TensorList()  # for each task, ‖mᵢᵀR‖ for the columns that existed after it
        self.members = TensorList()  # for each task, the columns of its own basis

    def extend(self, rows: Tensor, threshold: float, selection: Selection) -> None:
        """Take in a task's inputs. ``joint`` ranks old and new directions together, so it adds more new ones."""
        old, new, directions = energies(rows, self.basis)
        target = threshold * (old.sum() + new.sum())
        if selection == "joint":
            added = int((strongest(torch.cat([old, new]), target) >= len(old)).sum())
        else:
            added = residual_count(old, new, threshold)
        energy = torch.cat([old, new[:added]])
        self.basis = extend_basis(self.basis, directions[:, :added])
        self.strengths.append(energy.sqrt().to(self.basis.dtype))
        self.members.append(strongest(energy, target))

    def task_basis(self, task: int) -> Tensor:
        return self.basis.index_select(1, self.members[task])

    def add_sensitivity(self, fisher: Tensor) -> None:
        """Add the last task's term (the projection paper's Eq. 6), given its Fisher summed over the layer's rows.

        Projecting a column of M onto a task's basis gives that column or zero, so the terms of earlier tasks never
        change and no Fisher need be kept.
        """
        self.sensitivity = torch.nn.functional.pad(self.sensitivity, (0, self.basis.shape[1] - len(self.sensitivity)))
        self.sensitivity[self.members[-1]] += fisher @ self.task_basis(-1).square()


class RowSpan(Memory):
    """A growing stack of rows R, kept as the fewest rows with the same RᵀR and so never larger than d×d."""

    rows: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(rows=torch.empty(0, width))

    def add(self, rows: Tensor) -> None:
        self.rows = compress(torch.cat([self.rows.double(), rows.double()])).to(self.rows.dtype)


class LayerMemory(Memory):
    """Everything a space can be built from, for one layer. Only the parts that a method's spaces need are filled."""

    gradient_basis: Tensor  # GPCNS's V_t
    threshold: Tensor  # the energy threshold when V_t was found

    def __init__(self, width: int) -> None:
        super().__init__(gradient_basis=torch.empty(width, 0), threshold=torch.ones((), dtype=torch.float64))
        self.features = FeatureMemory(width)
        self.gradients = RowSpan(width)  # each task's final gradient
        self.gradient_bases = RowSpan(width)  # V_1 … V_t
        self.own_bases = RowSpan(width)  # each task's leading basis, found without regard to the others
