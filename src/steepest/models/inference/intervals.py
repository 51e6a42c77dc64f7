"""Intervals around a model's predictions: for the mean, and for one new row."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from ...base.arrays import Array
from ...data.design import design_matrix
from ...data.features import Features
from ...data.matrix import Matrix
from ...data.source import Block
from ..prediction import Prediction, Predictor
from .covariance import NEGLIGIBLE, Covariance


@dataclass(frozen=True)
class Bands:
    """A picklable function from rows to the `columns` of their intervals.

    Attributes:
        weight: That of each new row.
        positive: Of two classes, the number of the one whose probability is given.
    """

    predictor: Predictor
    covariance: Covariance
    level: float
    weight: float
    positive: int = 1

    @property
    def columns(self) -> list[str]:
        classes = self.predictor.classes
        if classes is None:
            new_row = [] if self.covariance.noise is None else ["new_low", "new_high"]
            return ["prediction", "mean_low", "mean_high", *new_row]
        labels = classes.tolist() if len(classes) > 2 else [classes.tolist()[self.positive]]
        return [f"{part}[{label}]" for part in ("probability", "low", "high") for label in labels]

    def __call__(self, X: object) -> Prediction:
        return self.of_features(self.predictor.read(X))

    def of_features(self, features: Features) -> Prediction:
        eta, notes = self.predictor.linear(features)
        X, unseen = design_matrix(self.predictor.schema, features)
        stderr = self.stderr(X, eta)
        for _, rows, _ in unseen:  # Nothing is known of how far such a level is from the average.
            stderr[rows] = np.nan
        if np.isnan(stderr).any():
            notes.append("Rows of which the fitted ones say too little have no interval.")
        return Prediction(self._limits(eta, stderr), notes)

    def stderr(self, X: Matrix, eta: Array) -> Array:
        """Of each predictor or, with three or more classes, of each one's log odds."""
        roots, undetermined = self.covariance.roots, self.covariance.undetermined
        outputs = eta.shape[1]
        directions = np.concatenate([roots, undetermined]).reshape(-1, roots.shape[-1])
        stderr = np.empty(eta.shape)
        for chunk in Block(X, eta[:, 0]).chunks(len(directions), 512):
            own = slice(chunk.start, chunk.start + len(chunk))
            change = chunk.X.times(directions, np.zeros(X.width)).reshape(len(chunk), -1, outputs)
            if outputs > 1:
                shares = self.predictor.loss.mean(eta[own])
                others = shares @ (1 - np.eye(outputs))
                with np.errstate(all="ignore"):
                    change = (
                        change
                        - (change * shares[:, None]) @ (1 - np.eye(outputs)) / others[:, None]
                    )
            is_open = (np.abs(change[:, len(roots) :]) > NEGLIGIBLE).any(axis=1)
            stderr[own] = np.where(is_open, np.nan, np.linalg.norm(change[:, : len(roots)], axis=1))
        return stderr

    def _limits(self, eta: Array, stderr: Array) -> Array:
        loss, noise = self.predictor.loss, self.covariance.noise
        quantile = self.covariance.quantile(self.level)
        mean = loss.link.mean
        if loss.outputs > 1:
            eta, mean = logit(loss.mean(eta)), expit
        elif not self.positive:
            eta = -eta
        limits = [mean(eta + side * quantile * stderr) for side in (-1, 1)]
        if noise is not None:
            margin = quantile * np.sqrt(stderr**2 + noise / self.weight)
            limits += [eta - margin, eta + margin]
        return np.hstack([mean(eta), *limits])
