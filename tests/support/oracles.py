"""The figures that trainvitals writes, computed the plain way."""

import numpy as np


def gradient_statistics(gradients):
    flat = [np.asarray(gradient, np.float64).ravel() for gradient in gradients]
    everything = np.concatenate(flat)
    norms = [np.linalg.norm(values) for values in flat]
    return {
        "avg_norm": np.mean(norms),
        "median_norm": np.median(norms),
        "max_norm": np.max(norms),
        "min_norm": np.min(norms),
        "num_zeros": np.sum(everything == 0),
        "avg_gradient": np.mean([values.mean() for values in flat]),
        "median_gradient": np.median([np.sort(values)[(values.size - 1) // 2] for values in flat]),
        "max_gradient": everything.max(),
        "min_gradient": everything.min(),
        "global_norm": np.linalg.norm(everything),
        "num_nonfinite": np.sum(~np.isfinite(everything)),
    }
