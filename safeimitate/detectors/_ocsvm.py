"""One-class support vector machine (Schölkopf, Williamson, Smola, Shawe-Taylor and Platt 1999)."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from ._base import Arrays, real_setting, seed_setting, setting, subsample
from ._gaussian_sum import GaussianSum, kernel_gamma


@dataclass(eq=False)
class OCSVM(GaussianSum):
    """A one-class SVM with a Gaussian kernel, solved by scikit-learn on at most ``max_rows`` rows.

    At most a share ``nu`` of the training rows lies outside the boundary. The kernel's γ is ``sharpness``
    over the total variance of the standardised rows.
    """

    nu: float = real_setting(0.5, 1e-6, 0.999)
    sharpness: float = real_setting(4.0, 1e-6, 1e6)
    max_rows: int = setting(10_000, 2, 10**9)
    _: KW_ONLY
    seed: int | None = seed_setting()

    def _fit(self, rows: np.ndarray) -> Arrays:
        from sklearn.svm import OneClassSVM

        rows = subsample(rows, self.max_rows, self.seed)
        gamma = kernel_gamma(rows, self.sharpness)
        machine = OneClassSVM(nu=self.nu, gamma=gamma).fit(rows)
        return self._arrays(machine.support_vectors_, machine.dual_coef_[0], gamma)
