"""Sizes at which every kind of kernel is split between threads."""

from functools import partial

import numpy as np
from cases import batch
from cases.case import f32, single, tensor, weight
from cases.image import pooled
from cases.indexing import indices, updated
from cases.products import convolved, product
from cases.reduction import cumulated, distinct, kth, reduced
from modes import check_program


def test_the_thread_count_does_not_change_a_bit(work):
    image = f32("n", 32, 41, 43)
    program = batch(
        [
            product(f32("w", 257), weight(f32(257, 301))),
            product(f32(1, 1024), weight(f32(1024, 1001))),
            product(f32(7, 65, 33), f32(7, 33, 67)),
            convolved("conv2d", image, weight(f32(19, 32, 3, 3)), paddings=[1, 1]),
            convolved("depthwise_conv2d", image, weight(f32(32, 1, 5, 5)), groups=32),
            pooled(image, pooling_type="max", kernel_size=[3, 3]),
            reduced("sum", f32(501, 503), [0]),
            reduced("mean", f32(300_007, low=0), [0]),
            cumulated(tensor("i32", 301, 307), 1),
            cumulated(f32(9, 33, 301), 1),
            kth(distinct("f32", 101, 301), 7, 1),
            kth(distinct("f32", 100_003), 7, 0),
            kth(distinct("f32", 41, 2003), 2, 0),
            single("argmax", lambda x: x.argmax(0), f32(41, 2003), axis=0),
            single("index_add", partial(updated, ufunc=np.add), f32(2003, 41), indices(999, size=2003), f32(999, 41)),
        ]
    )
    model = work.compile(program.text, weights=program.weights)

    def run(feeds):
        first, *others = (model.run(feeds, "--threads", count) for count in ("1", "2", "5"))
        assert [name for outputs in others for name in first if outputs[name].tobytes() != first[name].tobytes()] == []
        return first

    check_program(program, run)
