"""The metrics as plain loops, written from their definitions."""

import numpy as np


def binned(forecast, outcome, n_bins):
    total = 0.0
    for index in range(n_bins):
        inside = (forecast > (index / n_bins if index else -1)) & (
            forecast <= ((index + 1) / n_bins if index + 1 < n_bins else 2)
        )
        if inside.any():
            total += inside.mean() * abs(outcome[inside].mean() - forecast[inside].mean())
    return total


def hot(probs, labels):
    return labels if labels.ndim == 2 else np.eye(probs.shape[1])[labels]


def ece(probs, labels, n_bins=10):
    if labels.ndim == 2:
        return binned(probs.ravel(), labels.ravel(), n_bins)
    return binned(probs.max(1), probs.argmax(1) == labels, n_bins)


def sce(probs, labels, n_bins=10):
    return np.mean([binned(p, y, n_bins) for p, y in zip(probs.T, hot(probs, labels).T, strict=True)])


def tace(probs, labels, n_bins=10, threshold=1e-3, weighting="count"):
    total = 0.0
    for p, y in zip(probs.T, hot(probs, labels).T, strict=True):
        order = [row for row in np.argsort(p) if p[row] > threshold]
        size = len(order) // n_bins
        for index in range(n_bins):
            rows = order[index * size : (index + 1) * size if index + 1 < n_bins else None]
            if rows:
                share = len(rows) / len(p) if weighting == "count" else 1 / n_bins
                total += share * abs(y[rows].mean() - p[rows].mean())
    return total / probs.shape[1]


def uce(probs, labels, n_bins=10):
    entropy = -(probs * np.log(probs.clip(1e-300))).sum(1) / np.log(probs.shape[1])
    return binned(entropy, probs.argmax(1) != labels, n_bins)
