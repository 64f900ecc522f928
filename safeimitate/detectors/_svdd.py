"""Support vector data description (Tax and Duin 2004)."""

from dataclasses import dataclass

from ._base import real_setting
from ._ocsvm import OCSVM


@dataclass(eq=False)
class SVDD(OCSVM):
    """The smallest ball, in a Gaussian kernel's feature space, that leaves out a share ``nu`` of the rows.

    Every row has unit length in that space, so the ball's dual problem is the one-class SVM's with
    C = 1 / (nu n), and the score ranks rows by their distance from its centre. The two detectors differ in
    the default ``nu`` alone: this one wraps nearly all the rows.
    """

    nu: float = real_setting(0.1, 1e-6, 0.999)
