"""Fourier transforms, frames, and the complex values between ops."""

from functools import partial

import numpy as np

from .case import Case, f32, given, op_text, single, tensor, weight


def parts(z):
    return z.real, z.imag


def on_complex(name, body, reference, exact=False, **operands):
    """An operand whose name is a capital holds a complex value along its last axis. `body` computes a complex %r."""
    start = "".join(f"(%{key.lower()}) = pd_op.as_complex (%{key})\n" for key in operands if key.isupper())

    def in_parts(*arrays):
        values = [x[..., 0] + 1j * x[..., 1] if key.isupper() else x for key, x in zip(operands, arrays)]
        return np.stack(parts(reference(*values)), -1)

    return Case(name, f"{start}{body}\n(%out) = pd_op.as_real (%r)", in_parts, operands, exact)


def transforms():
    def fourier(reference, *operands, **attributes):
        return single("fourier", lambda *arrays: parts(reference(*arrays)), *operands, outputs=2, **attributes)

    # One product, two stages, three, and a convolution.
    for length in (1, 7, 400, 1100, 131):
        yield fourier(np.fft.rfft, f32("z", length), half="result")
    x = tensor("f64", 262, "n")
    yield fourier(lambda a, b: np.fft.ifft(a + 1j * b, axis=0), x, x, axes=[0], forward=False)
    yield fourier(partial(np.fft.fft, n=5, norm="ortho"), tensor("bf16", 2, "k"), length=5, normalization="ortho")
    # A length that only the run gives, and that takes a turn of the loop.
    x, length = f32("z", "k"), given("i64", [301])
    yield fourier(lambda a, b, n: np.fft.hfft(a + 1j * b, n[0]), x, x, length, half="operand")

    z = f32("n", 6, 5, 2)
    body = op_text("%r", "fft_c2c", "%z", axes=[1, 2], normalization="forward")
    yield on_complex("fft_c2c", body, partial(np.fft.fft2, norm="forward"), Z=z)
    body = op_text("%r", "fft_r2c", "%x", axes=[2, 1], forward=False)
    yield on_complex("fft_r2c", body, lambda x: np.fft.ifft(np.fft.ihfft(x, axis=1)), x=f32("n", 6, 5))
    body = "(%z) = pd_op.as_complex (%x)\n" + op_text("%out", "fft_c2r", "%z", axes=[1, 2], last_dim_size=9)
    yield Case("fft_c2r", body, lambda x: np.fft.irfft2(x[..., 0] + 1j * x[..., 1], (6, 9)), {"x": z})


def frames():
    def frame(x, length, hop):
        return np.stack([x[start : start + length] for start in range(0, len(x) - length + 1, hop)])

    def overlap_add(x, hop):
        signal = np.zeros(((len(x) - 1) * hop + x.shape[1], *x.shape[2:]), x.dtype)
        for number, samples in enumerate(x):
            signal[number * hop :][: len(samples)] += samples
        return signal

    yield single("frame", lambda x: frame(x.T, 4, 3).T, f32("z", "w"), frame_length=4, hop_length=3, exact=True)
    yield single("frame", lambda x: frame(x, 2, 5), tensor("i64", "w"), frame_length=2, hop_length=5, axis=0)
    yield single("overlap_add", lambda x: overlap_add(x.T, 2).T, f32("z", "h", "k"), hop_length=2)
    yield single("overlap_add", lambda x: overlap_add(x, 4), tensor("i64", "k", 3, 2), hop_length=4, axis=0)


def arithmetic():
    z, w = f32("n", 4, 2), f32(4, 2)
    unary = {"conj": np.conj, "exp": np.exp, "log": np.log, "sqrt": np.sqrt, "reciprocal": np.reciprocal}
    for name, reference in unary.items():
        yield on_complex(name, f"(%r) = pd_op.{name} (%z)", reference, Z=z)
    for name in ("subtract", "multiply", "divide", "matmul"):
        yield on_complex(name, f"(%r) = pd_op.{name} (%z, %w)", getattr(np, name), Z=z, W=weight(w))
    yield on_complex("pow", "(%r) = pd_op.pow (%z) {y:3}", lambda z: z**3, Z=given("f64", [[0, 0], [-1, 0.5]]))
    body = '(%all) = builtin.combine (%z, %w)\n(%r) = pd_op.einsum (%all) {equation:"ij,k->kij"}'
    yield on_complex("einsum", body, lambda z, w: w[:, None, None] * z, Z=z, W=w)
    yield on_complex("complex", "(%r) = pd_op.complex (%a, %b)", lambda a, b: a + 1j * b, a=f32("n", 1), b=f32(3))
    yield single("on_parts", lambda a, b: parts((a + 1j * b) ** 2), w, w, function="square", outputs=2)
    yield single("angle", np.angle, given("f32", [-2, 0, 3, np.nan]))

    def measures(x):
        z = x[..., 0] + 1j * x[..., 1]
        return np.abs(z), np.angle(z), z.real, z.imag, z != 0, z == z.conj()

    body = """(%z) = pd_op.as_complex (%x)
        (%out) = pd_op.abs (%z)
        (%out1) = pd_op.angle (%z)
        (%out2) = pd_op.real (%z)
        (%out3) = pd_op.imag (%z)
        (%out4) = pd_op.cast (%z) {dtype:bool}
        (%mirrored) = pd_op.conj (%z)
        (%out5) = pd_op.equal (%z, %mirrored)"""
    for size in (1, 1e30):
        x = given("f32", size * np.array([[0, 0], [-3, 0], [3, -4]]))
        yield Case(f"measures at {size}", body, measures, {"x": x})
    tiny = given("f32", [[3e-30, -4e-30]])
    yield on_complex("tiny quotient", "(%r) = pd_op.divide (%z, %z)", lambda z: z / z, Z=tiny)


def structure():
    z = f32("n", 4, 2)

    def moved(z):
        padded = np.pad(2 * z + 1, [(0, 0), (1, 0)], constant_values=3)
        return np.concatenate([padded, z.real], 1).T

    body = """(%scaled) = pd_op.scale (%z) {scale:2, bias:1}
        (%padded) = pd_op.pad (%scaled) {paddings:[0,0,1,0], pad_value:3}
        (%plain) = pd_op.cast (%z) {dtype:float32}
        (%again) = pd_op.cast (%plain) {dtype:complex64}
        (%both) = builtin.combine (%padded, %again)
        (%joined) = pd_op.concat (%both) {axis:1}
        (%r) = pd_op.transpose (%joined) {perm:[1,0]}"""
    yield on_complex("numbers go to the real part", body, moved, Z=z)

    body = """(%r) = pd_op.assign_value () {shape:[2], dtype:complex64, values:[real:1 imag:-2, 3]}
        (%before) = pd_op.conj (%r)
        (%1) = pd_op.multiply_ (%r, %z)
        (%2) = pd_op.add_ (%1, %before)
        (%3) = pd_op.set_value_ (%r) {starts:[1], ends:[2], steps:[1], axes:[0], values:[real:5 imag:6]}"""
    yield on_complex("in place", body, lambda z: np.array([(1 - 2j) * z[0] + 1 + 2j, 5 + 6j]), Z=f32(2, 2))

    body = """(%zero) = pd_op.full () {shape:[], value:0, dtype:int64}
        (%go) = pd_op.less_than (%zero, %turns)
        (%power, %count) = pd_op.while (cond=%go, inputs=%z, %zero) {
        ^%now, %turn
            (%product) = pd_op.multiply (%now, %z)
            (%next) = pd_op.increment (%turn)
            (%again) = pd_op.less_than (%next, %turns)
            () = cf.yield (%again, %product, %next)
        }
        (%r) = pd_op.if (%go) {} {
            () = cf.yield (%power)
        } else {
            (%mirrored) = pd_op.conj (%power)
            () = cf.yield (%mirrored)
        }"""
    for turns in (0, 2):
        yield on_complex(
            f"{turns} turns", body, lambda z, n: z ** (n + 1) if n else z.conj(), Z=z, turns=given("i64", turns)
        )


def all_cases():
    for cases in (transforms, frames, arithmetic, structure):
        yield from cases()


FAMILIES = {"spectra": all_cases}
