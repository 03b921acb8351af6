"""The metrics as NumPy loops over classes and bins, from their definitions. The tests check against them."""

from itertools import pairwise

import numpy as np


def binned(forecast: np.ndarray, outcome: np.ndarray, n_bins: int) -> float:
    edges, total = [-np.inf, *np.arange(1, n_bins) / n_bins, np.inf], 0.0
    for low, high in pairwise(edges):
        inside = (forecast > low) & (forecast <= high)
        if inside.any():
            total += inside.mean() * abs(outcome[inside].mean() - forecast[inside].mean())
    return total


def hot(probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return labels if labels.ndim == 2 else labels[:, None] == np.arange(probs.shape[1])


def ece(probs: np.ndarray, labels: np.ndarray, n_bins: int = 10) -> float:
    if labels.ndim == 2:
        return binned(probs.ravel(), labels.ravel(), n_bins)
    return binned(probs.max(1), probs.argmax(1) == labels, n_bins)


def sce(probs: np.ndarray, labels: np.ndarray, n_bins: int = 10) -> float:
    return np.mean([binned(p, y, n_bins) for p, y in zip(probs.T, hot(probs, labels).T, strict=True)])


def tace(
    probs: np.ndarray, labels: np.ndarray, n_bins: int = 10, threshold: float = 1e-3, weighting: str = "count"
) -> float:
    total = 0.0
    for p, y in zip(probs.T, hot(probs, labels).T, strict=True):
        order = np.argsort(p)
        order = order[p[order] > threshold]
        size = len(order) // n_bins
        for index in range(n_bins):
            rows = order[index * size : (index + 1) * size if index + 1 < n_bins else None]
            if len(rows):
                share = len(rows) / len(p) if weighting == "count" else 1 / n_bins
                total += share * abs(y[rows].mean() - p[rows].mean())
    return total / probs.shape[1]


def brier(probs: np.ndarray, labels: np.ndarray) -> float:
    return ((probs - hot(probs, labels)) ** 2).sum(1).mean()


def uce(probs: np.ndarray, labels: np.ndarray, n_bins: int = 10) -> float:
    entropy = -(probs * np.log(probs.clip(np.finfo(probs.dtype).tiny))).sum(1) / np.log(probs.shape[1])
    return binned(entropy, probs.argmax(1) != labels, n_bins)
