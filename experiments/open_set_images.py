"""Does conformal prediction notice unknown classes of image? A convolutional network, plain and gated.

The images are OptDigits, or those of --images: a folder with one subfolder per class.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

from . import _uci
from ._common import parser, run_jobs
from ._held_out import hold_out, plain_and_series, report_curves


class ConvolutionalFeatures(TransformerMixin, BaseEstimator):
    """Trains a small network to classify images (n, channels, side, side), and gives its hidden layer."""

    def __init__(self, steps: int = 300, seed: int = 0) -> None:
        self.steps = steps
        self.seed = seed

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        classes, codes = np.unique(y, return_inverse=True)
        images, labels = torch.from_numpy(X), torch.from_numpy(codes)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            layers: list[nn.Module] = [nn.Conv2d(X.shape[1], 16, 3, padding=1), nn.ReLU()]
            channels, side = 16, X.shape[2]
            while side > 4:
                layers += [nn.MaxPool2d(2), nn.Conv2d(channels, 32, 3, padding=1), nn.ReLU()]
                channels, side = 32, side // 2
            self.body_ = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * side**2, 64))
            network = nn.Sequential(self.body_, nn.ReLU(), nn.Linear(64, len(classes)))
            optimiser = torch.optim.Adam(network.parameters(), lr=2e-3)
            for batch in torch.randint(len(X), (self.steps, 64)):
                optimiser.zero_grad()
                nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
                optimiser.step()
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return torch.cat([self.body_(batch) for batch in torch.from_numpy(X).split(256)]).numpy()


def read_folder(folder: Path, side: int) -> tuple[np.ndarray, np.ndarray]:
    readable = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    paths = sorted(path for path in folder.glob("*/*") if path.suffix.lower() in readable)
    labels = np.array([path.parent.name for path in paths])
    if len(set(labels)) < 3:
        raise SystemExit(f"{folder} needs a subfolder of images for each of at least 3 classes.")
    images = np.empty((len(paths), 3, side, side), np.float32)
    for pixels, path in zip(images, paths, strict=True):
        with Image.open(path) as image:
            pixels[:] = np.moveaxis(np.asarray(ImageOps.fit(image.convert("RGB"), (side, side))), 2, 0) / 255
    return images, labels


def one_run(
    name: str,
    images: np.ndarray,
    labels: np.ndarray,
    novel: list[str] | None,
    size: int,
    steps: int,
    seed: int,
) -> list[dict[str, Any]]:
    network = make_pipeline(ConvolutionalFeatures(steps, seed), LogisticRegression(solver="newton-cg"))
    return plain_and_series(name, network, hold_out(images, labels, seed, size, novel), size)


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "open_set_images")
    _uci.add_options(options)
    options.add_argument("--images", type=Path, help="a folder with one subfolder of images per class")
    options.add_argument("--novel", nargs="+", help="the classes to hold out (default: a fifth, in turns)")
    options.add_argument(
        "--side", type=int, default=32, help="pixels to which --images are cropped and scaled"
    )
    options.add_argument("--steps", type=int, default=300, help="training batches")
    options.add_argument("--splits", type=int, default=5)
    args = options.parse_args(argv)
    if args.images:
        name, (images, labels) = args.images.name, read_folder(args.images, args.side)
    else:
        args.sets = ["optdigits"]
        name, (pixels, digits) = "optdigits", _uci.load(_uci.locate(args, [])["optdigits"])
        images, labels = (pixels / 16).astype(np.float32).reshape(-1, 1, 8, 8), digits.astype(str)
    if absent := set(args.novel or ()) - set(labels):
        raise SystemExit(f"--novel names {sorted(absent)}, but the classes are {np.unique(labels).tolist()}.")
    sizes, steps, splits = [200, 400, 800, 1_600, 3_200], args.steps, args.splits
    if args.quick:
        sizes, steps, splits = [200, 800], 40, 1
    jobs = [(name, images, labels, args.novel, size, steps, seed) for size in sizes for seed in range(splits)]
    report_curves(run_jobs(one_run, jobs, args), args.out / "open-set-images.png")


if __name__ == "__main__":
    main()
