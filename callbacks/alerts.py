"""How trainvitals gets a user's attention."""

import warnings

from .escape import printable
from .records import Finding


class VitalsWarning(UserWarning):
    """The category of every warning from trainvitals, findings included.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", VitalsWarning)
    """


class FindingError(RuntimeError):
    """Ends training under ``on_finding="raise"``, after the logs are flushed.

    >>> FindingError(Finding("divergence", 7, "train_loss", "The loss rose.")).finding.step
    7
    """

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return printable(str(self.finding))


def warn(message: str) -> None:
    """Warn under the package's own name, since no line of the user's code is at fault."""
    warnings.warn_explicit(printable(message), VitalsWarning, "trainvitals", 0, "trainvitals")
