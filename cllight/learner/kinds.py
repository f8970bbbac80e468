"""What a checkpoint learner can do follows from its method and its network."""

from cllight.methods import Method
from cllight.methods.closed_form.base import ClosedForm
from cllight.networks import Backbone


def has_adapter(method: Method) -> bool:
    return isinstance(method.body, Backbone) and method.body.adapter is not None


def solves_its_head(method: Method) -> bool:
    """Whether ``solve_again`` makes the head afresh from memories, so that its classes can merge."""
    return hasattr(method, "solve_again")


def only_solves(method: Method) -> bool:
    """Whether all that it has learnt is in sums over features that never change."""
    return isinstance(method, ClosedForm) and not has_adapter(method)


def leaves_one_out(method: Method) -> bool:
    """That is exact only for the head itself. It would flatter a photo that an adapter was trained on."""
    return only_solves(method) and not method.has_own_test_rule
