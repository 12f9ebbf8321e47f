"""Special functions, functions of whole matrices, and other ops that few models use."""

import math
from functools import partial
from itertools import product
from statistics import NormalDist

import numpy as np

from .case import Tensor, f32, given, single, tensor, weight


def erfinv(x):
    if abs(x) == 1:
        return x * math.inf
    return NormalDist().inv_cdf((1 + x) / 2) / math.sqrt(2) if abs(x) < 1 else math.nan


def lgamma(x):
    return math.inf if x <= 0 and x == np.floor(x) else math.lgamma(x)


def functions():
    for x in (tensor("f64", "w", low=-1, high=1), given("f32", [0, 1, -1, 1.5, np.nan, 1 - 2**-24, -0.999])):
        yield single("erfinv", np.vectorize(erfinv), x)
    edges = given("f32", [0, -0.0, 1, 2, -3, 1e-30, -1e-30, np.inf, -np.inf, np.nan, -1e30])
    for x in (tensor("f64", "w", low=-12, high=12), given("f64", [1e300, 1e299]), edges):
        yield single("lgamma", np.vectorize(lgamma), x)
    yield single("gammaln", np.vectorize(lgamma), tensor("f16", 9, low=0.1, high=30))


def limited(x, axes, order, limit):
    return x * np.minimum(1, limit / np.sum(np.abs(x) ** order, axes, keepdims=True) ** (1 / order))


def statistics():
    yield single("var", partial(np.var, axis=1, ddof=1), f32("z", "w", low=5, high=9), axis=[1])
    yield single("std", partial(np.std, keepdims=True), f32("h", 3), axis=[], keepdim=True, correction=0)
    yield single("var", np.var, f32(), axis=[])
    yield single("std", lambda x: 0 * x[:, 0], f32("z", 2), axis=[1], correction=2.5)
    yield single("nansum", partial(np.nansum, axis=0), given("f32", [[np.nan, np.inf, 1], [np.nan, 2, 3]]), axis=[0])
    yield single("reduce_as", lambda x, y: x.sum((0, 1) if len(y) == 1 else 0).reshape(y.shape), f32(2, "w"), f32("u"))
    yield single("renorm", lambda x: limited(x, (0, 2), 3, 2), f32(2, "w", 3), p=3, axis=-2, max_norm=2)
    yield single("clip_by_norm", lambda x: limited(x, None, 2, 4), f32("w"), max_norm=4)


def spectral_norm(w, u, v):
    matrix = np.moveaxis(w, 1, 0).reshape(len(u), -1)
    for _ in range(2):
        v = matrix.T @ u / np.linalg.norm(matrix.T @ u)
        u = matrix @ v / np.linalg.norm(matrix @ v)
    return w / (u @ matrix @ v)


def matrices():
    def far_from_singular(rng, shape):
        return np.roll(rng.uniform(-1, 1, shape) + shape[-1] * np.eye(shape[-1]), 2, -1)

    yield single("inverse", np.linalg.inv, Tensor("f32", ("z", 2, 3, 3), far_from_singular))
    yield single("inverse", np.linalg.inv, Tensor("f64", ("h", "h"), far_from_singular))
    yield single("inverse", np.linalg.inv, given("f32", [[0, 2], [4, 0]]), exact=True)
    odd = given("f32", [[[0, 2], [4, 0]], [[1, 2], [1, 2]], [[0, 1], [0, 3]], [[1, 2], [np.nan, 3]]])
    yield single("det", np.linalg.det, Tensor("f64", ("h", "h"), far_from_singular))
    yield single("det", lambda x: np.array([-8, 0, 0, np.nan]), odd, exact=True)
    yield single("det", np.linalg.det, f32(2, 0, 0))
    yield single("slogdet", lambda x: np.stack(np.linalg.slogdet(x)), Tensor("f32", ("z", "k", "k"), far_from_singular))
    yield single("slogdet_v2", lambda x: ([-1.0, 0, 0, np.nan], np.log([8, 0, 0, np.nan])), odd, outputs=2)
    for w in (f32(2, 4, 3), weight(f32(2, 4, 3))):
        yield single("spectral_norm", spectral_norm, w, weight(f32(4)), weight(f32(6)), dim=1, power_iters=2)
    for offset in (-9, -1, 2, 9):
        lower, upper = (partial(np.array, find(4, offset, 5)) for find in (np.tril_indices, np.triu_indices))
        yield single("tril_indices", lower, rows=4, cols=5, offset=offset)
        yield single("triu_indices", upper, row=4, col=5, offset=offset)


def viterbi(potentials, transitions, lengths, marks):
    """Tries every path."""

    def score(steps, tags):
        ends = transitions[-1, tags[0]] + transitions[-2, tags[-1]] if marks else 0
        return steps[range(len(tags)), tags].sum() + sum(transitions[pair] for pair in zip(tags, tags[1:])) + ends

    paths, scores = np.zeros((len(lengths), lengths.max()), np.int64), np.zeros(len(lengths))
    for row, (steps, length) in enumerate(zip(potentials, lengths)):
        best = max(product(range(len(transitions)), repeat=length), key=partial(score, steps))
        paths[row, :length], scores[row] = best, score(steps, best)
    return scores, paths


def others():
    for marks in (True, False):
        operands = f32("n", "h", 4), f32(4, 4), tensor("i64", "n", low=1, high=5)
        yield single("viterbi_decode", partial(viterbi, marks=marks), *operands, outputs=2, include_bos_eos_tag=marks)
    filled = {"shape": [3, -1], "value": 2.5, "input_dim_idx": 0, "output_dim_idx": 1}
    yield single("full_batch_size_like", lambda x: np.full((3, len(x)), 2.5), f32("z", 2), **filled)
    yield single("memcpy", lambda x: x, f32("z"), dst_place_type=1, exact=True)
    yield single("embedding_with_scaled_gradient", lambda ids, w: w[ids], tensor("i64", "z", low=0, high=4), f32(4, 3))

    # In a rising row, the index of each window's greatest pixel is that of its last. These are Paddle's.
    rising = np.arange(11.0)
    for space, size, lasts in [(2, 0, [2, 4, 7, 10]), (3, 2, [1, 4, 7, 10])]:
        ones = [1] * (space - 1)
        wanted = np.reshape(lasts, [1, 1, *ones, 4])
        attributes = {"output_size": [*ones, 4], "kernel_size": [0] * (space - 1) + [size], "random_u": 0.3}
        x = given("f32", rising.reshape(1, 1, *ones, -1))
        answer = partial(lambda _, wanted: (wanted * 1.0, np.int32(wanted)), wanted=wanted)
        yield single(f"fractional_max_pool{space}d", answer, x, outputs=2, **attributes)


def all_cases():
    for cases in (functions, statistics, matrices, others):
        yield from cases()


FAMILIES = {"special": all_cases}
