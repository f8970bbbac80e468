"""Failures the user can put right. The command line shows each as one line."""


class CllightError(Exception):
    """A bad setting, bad data or an unusable run folder."""


class DivergedError(CllightError):
    """Training produced a number that is not finite."""


class DamagedError(CllightError):
    """A saved file fails its checks."""


class StoppedError(CllightError):
    """The work ended before it was done. The message says how to go on."""

    def __init__(self, message: str, status: int = 1, on_every_rank: bool = False) -> None:
        super().__init__(message)
        self.status, self.on_every_rank = status, on_every_rank


def require(condition: object, message: str) -> None:
    if not condition:
        raise CllightError(message)


def require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        require(value is None or value > 0, f"{name} must be above 0, not {value}")


def require_non_negative(**settings: float) -> None:
    for name, value in settings.items():
        require(value >= 0, f"{name} must be 0 or more, not {value}")
