"""StableHLO's ops, with seeded attributes.

A case adds inputs and results to a module: through JAX where it has a way to ask for the op, and else as text.
"""

import functools
import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness import xla

CASES = {}
#: How many sets of attributes a case draws.
DRAWS = 8


class Module:
    """A StableHLO module that a case builds up, with the seeded draws for its inputs and attributes."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.arrays = []
        self.functions = []
        self.lines = []
        self.results = []
        self.prelude = ""

    def floats(self, *shape, low=-2, high=2):
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def ints(self, *shape, low=-9, high=9, dtype=np.int32):
        return np.asarray(self.rng.integers(low, high, shape, dtype, endpoint=True))

    def some(self, count, low, high):
        """Draws a tuple of `count` integers from `low` to `high`, inclusive."""
        return tuple(map(int, self.rng.integers(low, high, count, endpoint=True)))

    def one(self, low, high):
        """Draws an integer from `low` to `high`, inclusive."""
        return self.some(1, low, high)[0]

    def order(self, count):
        return tuple(map(int, self.rng.permutation(count)))

    def subset(self, items, count=None):
        items = list(items)
        return tuple(items[at] for at in self.order(len(items))[: self.one(0, len(items)) if count is None else count])

    def call(self, function, *arrays, **attrs):
        self.functions.append((functools.partial(function, **attrs), len(self.arrays), len(arrays)))
        self.arrays += arrays

    def text(self, body, *arrays):
        """Adds ops as MLIR text.

        `$0`, `$1`… are the arrays and `T0`, `T1`… their types. A line that starts with `=> TYPE` is a result.
        """
        for at, array in enumerate(arrays):
            body = body.replace(f"${at}", f"%arg{len(self.arrays) + at}").replace(f"T{at}", xla.tensor_type(array))
        self.arrays += arrays
        for line in body.replace("%_", f"%v{len(self.lines)}_").strip().splitlines():
            if line.strip().startswith("=>"):
                _, kind, op = line.split(maxsplit=2)
                self.results.append((op if op[0] == "%" else f"%r{len(self.results)}", kind))
                line = "" if op[0] == "%" else f"{self.results[-1][0]} = {op.replace('RESULT', kind)}"
            self.lines.append(line)

    def finished(self):
        if self.functions:

            def everything(*arrays):
                return jax.tree.leaves(
                    [function(*arrays[first : first + count]) for function, first, count in self.functions]
                )

            with jax.enable_x64(any(array.dtype.itemsize == 8 for array in self.arrays)):
                return jax.jit(everything, keep_unused=True).lower(*self.arrays).as_text()
        arguments = ", ".join(f"%arg{at}: {xla.tensor_type(array)}" for at, array in enumerate(self.arrays))
        names, kinds = (", ".join(column) for column in zip(*self.results, strict=True))
        body = "\n".join([*self.lines, f"return {names} : {kinds}"])
        return f"module {{\nfunc.func @main({arguments}) -> ({kinds}) {{\n{body}\n}}\n{self.prelude}\n}}\n"


def case(draws=1, without=()):
    """Registers a case that is drawn `draws` times into one module. `without` names the targets that refuse it."""

    def add(make):
        def build():
            module = Module()
            for _ in range(draws):
                make(module)
            return module.finished(), module.arrays

        CASES[make.__name__] = build, without
        return make

    return add


@case()
def float_functions(module):
    for op in (
        lax.abs,
        lax.neg,
        lax.sign,
        lax.cbrt,
        lax.ceil,
        lax.floor,
        lax.cos,
        lax.sin,
        lax.exp,
        lax.expm1,
        lax.tanh,
    ):
        module.call(op, module.floats(3, 5))
    for op in (lax.sqrt, lax.rsqrt, lax.log, lax.log1p, lax.tan, lax.logistic):
        module.call(op, module.floats(7, low=0.01, high=1.4))
    halves = np.float32([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.6, 8388609])
    for method in lax.RoundingMethod:
        module.call(lambda x, method=method: lax.round(x, method) - jnp.trunc(x), halves)
    module.call(lax.is_finite, np.float32([0, -3e38, np.inf, -np.inf]))
    for op in (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.atan2):
        module.call(op, module.floats(4, 5), module.floats(4, 5))
        module.call(op, module.floats(4, 1), module.floats(1, 5))
    module.call(lax.pow, module.floats(9, low=0.1), module.floats(9))
    module.call(lax.pow, module.floats(9), module.ints(9, low=0, high=3).astype(np.float32))
    module.call(lax.clamp, module.floats(), module.floats(4, 5), module.floats(4, 5))
    module.call(lambda x: jax.nn.softplus(x) + jax.nn.elu(x) + jax.nn.hard_swish(x) + jax.nn.mish(x), module.floats(9))


@case()
def chlo_functions(module):
    for op in (lax.acos, lax.asin, lax.atanh, lax.erf_inv):
        module.call(op, np.append(module.floats(20, low=-1, high=1), np.float32([0, 1e-4, 0.999])))
    for op in (lax.asinh, lax.atan, lax.cosh, lax.sinh, lax.erf, lax.erfc, lax.square, lax.lgamma, lax.digamma):
        module.call(op, module.floats(20, low=-4, high=6))
    module.call(lambda x: jnp.log(lax.erfc(x)), module.floats(9, low=1, high=8))
    module.call(lax.acosh, module.floats(9, low=1, high=9))
    module.call(lax.bessel_i1e, module.floats(30, low=-90, high=90) * module.floats(30, low=0, high=1) ** 3)
    module.call(lax.zeta, module.floats(9, low=1.2, high=5), module.floats(9, low=0.8, high=5))
    module.call(lax.polygamma, np.float32([0, 1, 2, 3]), module.floats(4, low=0.8, high=5))
    module.call(lambda x, y: (lax.nextafter(x, y) - x) / x, module.floats(9), module.floats(9))
    module.call(lax.top_k, module.ints(3, 9).astype(np.float32), k=4)


@case()
def integer_arithmetic(module):
    for dtype in (np.int32, np.int8, np.uint8, np.int16):
        low = max(np.iinfo(dtype).min, -9)
        for op in (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min):
            module.call(op, module.ints(20, low=low, high=11, dtype=dtype), module.ints(20, low=low, dtype=dtype))
    for op in (lax.abs, lax.neg, lax.sign):
        module.call(op, module.ints(9))
    for op in (jnp.floor_divide, jnp.remainder):
        module.call(op, np.int32(-7), np.int32(2))
        module.call(op, module.ints(9), module.ints(9, low=1))


@case()
def bits(module):
    for dtype in (np.int32, np.uint8, np.int16, np.uint32):
        limits = np.iinfo(dtype)
        whole = functools.partial(module.ints, 24, low=limits.min, high=limits.max, dtype=dtype)
        for op in (lax.bitwise_not, lax.population_count, lax.clz):
            module.call(op, np.append(whole() >> module.ints(24, low=0, high=7, dtype=dtype), dtype(0)))
        for op in (lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical):
            module.call(op, whole(), module.ints(24, low=max(limits.min, -1), high=limits.bits + 1, dtype=dtype))
        for op in (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor) * (dtype != np.uint32):
            module.call(op, whole(), whole())


@case()
def logic(module):
    for op in (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.max, lax.min, lax.lt):
        module.call(op, module.ints(9) > 0, module.ints(9) > 0)
    module.call(lax.bitwise_not, module.ints(9) > 0)
    for op, dtype in itertools.product((lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge), (np.float32, np.int32)):
        module.call(op, module.ints(20, low=-2, high=2).astype(dtype), module.ints(20, low=-2, high=2).astype(dtype))
    module.call(lax.select, module.ints(4, 5) > 0, module.floats(4, 5), module.floats(4, 5))
    module.call(lax.select, np.array(True), module.ints(5), module.ints(5))


@case()
def conversions(module):
    for source, target in itertools.permutations((np.float32, np.int32, np.uint8, np.int8, np.bool_, np.float16), 2):
        module.call(lax.convert_element_type, module.floats(12, low=-300, high=300).astype(source), new_dtype=target)
    for source, target in ((np.float32, np.int32), (np.int32, np.uint8), (np.int16, np.uint16)):
        module.call(lax.bitcast_convert_type, module.floats(3, 2, low=-99, high=99).astype(source), new_dtype=target)
    module.call(lax.bitcast_convert_type, module.ints(3, 4, dtype=np.int8), new_dtype=np.int32)
    for exponent, mantissa in ((8, 7), (5, 10), (4, 3), (3, 0), (8, 23)):
        x = np.append(module.floats(30) ** 5 / 3, np.float32([1.0625, 1.1875, 0]))
        module.call(
            lambda x, e=exponent, f=mantissa: lax.bitcast_convert_type(
                jnp.abs(lax.reduce_precision(x, e, f)), np.int32
            ),
            x,
        )


@case()
def complex_numbers(module):
    def parts(a, b, c, d):
        x = lax.complex(a, b)
        y = lax.complex(c, d)
        results = (x * y - y, -x / y + x, jnp.exp(x), jnp.conj(x), jnp.where(a > 0, x, y), a.astype(np.complex64))
        return jnp.abs(x), [(result.real, result.imag) for result in results]

    module.call(parts, *(module.floats(2, 3) for _ in range(4)))


@case(3)
def fourier(module):
    shape = module.some(3, 2, 7)
    count = module.one(1, 3)

    def transform(a, b, kind):
        x = a if kind == "RFFT" else lax.fft(a, "RFFT", shape[-count:]) if kind == "IRFFT" else lax.complex(a, b)
        result = lax.fft(x, kind, shape[-count:])
        return jnp.stack([result.real, jnp.imag(result)])

    for kind in ("FFT", "IFFT", "RFFT", "IRFFT"):
        module.call(transform, module.floats(*shape), module.floats(*shape), kind=kind)


@case(DRAWS)
def movement(module):
    rank = module.one(1, 4)
    shape = module.some(rank, 2, 5)
    x = module.floats(*shape)
    module.call(lax.transpose, x, permutation=module.order(rank))
    module.call(lax.rev, x, dimensions=module.subset(range(rank)))
    module.call(lax.reshape, x, new_sizes=shape[::-1])
    starts = module.some(rank, 0, 1)
    module.call(lax.slice, x, start_indices=starts, limit_indices=shape, strides=module.some(rank, 1, 3))
    axis = module.one(0, rank - 1)
    module.call(lambda a, b: lax.concatenate([a, b, a], axis) + 1, x, -x)
    module.call(lambda x: x + lax.broadcasted_iota(np.float32, shape, axis), x)
    module.call(
        lax.pad,
        x,
        module.floats(),
        padding_config=[(module.one(-1, 2), module.one(0, 2) - (size > 2), module.one(0, 2)) for size in shape],
    )
    places = sorted(module.subset(range(rank), module.one(0, rank)))
    module.call(
        lax.broadcast_in_dim,
        module.floats(*(shape[at] ** module.one(0, 1) for at in places)),
        shape=shape,
        broadcast_dimensions=places,
    )
    module.call(lambda x: lax.optimization_barrier((x, x * 2))[1], x)


@case(DRAWS)
def dynamic_slices(module):
    rank = module.one(1, 3)
    shape = module.some(rank, 2, 5)
    sizes = [module.one(1, size) for size in shape]
    starts = module.ints(rank, low=-2, high=5)
    free = {"allow_negative_indices": False}
    module.call(lax.dynamic_slice, module.floats(*shape), starts, slice_sizes=sizes, **free)
    module.call(lax.dynamic_update_slice, module.floats(*shape), module.floats(*sizes), starts, **free)
    module.call(lax.dynamic_slice, module.floats(*shape), start_indices=abs(starts).tolist(), slice_sizes=sizes, **free)
    module.call(
        lax.dynamic_update_slice,
        module.floats(*shape),
        module.floats(*sizes),
        start_indices=abs(starts).tolist(),
        **free,
    )


def indexing(module):
    """Draws what a gather or a scatter needs.

    Returns an operand, indices that are partly out of range, the slice sizes, the shape of all slices together, and the
    dimension numbers.
    """
    rank = module.one(1, 3)
    batch = module.some(module.one(0, 2), 1, 3)
    paired = module.subset(range(len(batch)), module.one(0, min(len(batch), rank - 1)))
    batching_axes = tuple(sorted(module.subset(range(rank), len(paired))))
    shape = list(module.some(rank, 2, 5))
    for axis, place in zip(batching_axes, paired, strict=True):
        shape[axis] = batch[place]
    others = [axis for axis in range(rank) if axis not in batching_axes]
    dropped = tuple(sorted(module.subset(others)))
    mapped = module.subset(others, module.one(1, len(others)))
    sizes = [1 if axis in batching_axes + dropped else module.one(1, shape[axis]) for axis in range(rank)]
    kept = [sizes[axis] for axis in others if axis not in dropped]
    window = tuple(sorted(module.subset(range(len(batch) + len(kept)), len(kept))))
    rest = iter(batch)
    given = iter(kept)
    whole = [next(given if axis in window else rest) for axis in range(len(batch) + len(kept))]
    indices = module.ints(*batch, len(mapped), low=-1, high=3)
    return module.floats(*shape), indices, sizes, whole, (window, dropped, mapped, batching_axes, paired)


@case(3 * DRAWS)
def gather(module):
    x, indices, sizes, _, numbers = indexing(module)
    numbers = lax.GatherDimensionNumbers(*numbers)
    module.call(lax.gather, x, indices, dimension_numbers=numbers, slice_sizes=sizes, mode="promise_in_bounds")


@case(2 * DRAWS)
def scatter(module):
    for op in module.subset((lax.scatter_add, lax.scatter_mul, lax.scatter_min, lax.scatter_max, lax.scatter_sub), 2):
        x, indices, _, whole, numbers = indexing(module)
        module.call(op, x, indices, module.floats(*whole), dimension_numbers=lax.ScatterDimensionNumbers(*numbers))


@case()
def indexing_as_numpy_has_it(module):
    x = module.floats(6, 4)
    rows = np.int32([4, -1, 0, 9])
    module.call(lambda x, rows, y: x.at[rows].set(y), x, rows, module.floats(4, 4))
    module.call(lambda x, rows, y: x.at[rows].subtract(y, unique_indices=True), x, rows, module.floats(4, 4))
    module.call(lambda x, rows: (x > 0).at[rows, 1].max(True), x, rows)
    module.call(
        lambda x, rows: (x[rows], x[:, rows[:3] % 4], x[rows, rows[::-1]], jnp.take(x, rows, 0, fill_value=7)), x, rows
    )
    module.call(lambda x, at: jnp.take_along_axis(x, at, 1), x, module.ints(6, 2, low=0, high=3, dtype=np.uint8))


@case(DRAWS)
def dot_general(module):
    batch = module.some(module.one(0, 2), 1, 3)
    inner = module.some(module.one(0, 2), 1, 4)
    shapes = [(*batch, *inner, *module.some(module.one(0, 2), 1, 4)) for _ in range(2)]
    orders = [module.order(len(shape)) for shape in shapes]
    places = [np.argsort(order).tolist() for order in orders]
    numbers = ([axes[len(batch) : len(batch) + len(inner)] for axes in places], [axes[: len(batch)] for axes in places])
    operands = [module.floats(*shape).transpose(order) for shape, order in zip(shapes, orders, strict=True)]
    module.call(
        lax.dot_general, *operands, dimension_numbers=numbers, precision=module.subset(["default", "highest"], 1)[0]
    )


@case(without=("tflite", "onnx", "pb"))
def integer_products(module):
    module.call(
        lax.dot, module.ints(3, 5, dtype=np.int8), module.ints(5, 2, dtype=np.int8), preferred_element_type=np.int32
    )
    module.call(lax.conv, module.ints(1, 2, 5, 5), module.ints(3, 2, 2, 2), window_strides=(1, 2), padding="SAME")


@case(3 * DRAWS)
def convolution(module):
    spatial = module.subset([0, 1, 1, 2, 2, 2, 3], 1)[0]
    features, parts = module.subset([(1, 1), (1, 1), (2, 1), (1, 2)], 1)[0]
    specs = [module.order(spatial + 2) for _ in range(3)]
    channels = module.one(1, 3)
    x = module.floats(parts * module.one(1, 2), features * channels, *module.some(spatial, 6, 8))
    kernel = module.floats(features * parts * module.one(1, 3), channels, *module.some(spatial, 1, 3))
    module.call(
        lax.conv_general_dilated,
        x.transpose(np.argsort(specs[0])),
        kernel.transpose(np.argsort(specs[1])),
        window_strides=module.some(spatial, 1, module.one(1, 2)),
        padding=[(module.one(-1, 3), module.one(0, 3)) for _ in range(spatial)],
        lhs_dilation=module.some(spatial, 1, module.subset([1, 3], 1)[0]),
        rhs_dilation=module.some(spatial, 1, 1 + (spatial < 3)),
        dimension_numbers=lax.ConvDimensionNumbers(*specs),
        feature_group_count=features,
        batch_group_count=parts,
    )


@case(3)
def reduce(module):
    rank = module.one(1, 4)
    shape = module.some(rank, 1, 5)
    axes = module.subset(range(rank), module.one(1, rank))
    for reduce in (jnp.sum, jnp.max, jnp.min, jnp.prod, jnp.mean, jnp.var):
        module.call(reduce, module.floats(*shape), axis=axes)
    for reduce in (jnp.all, jnp.any):
        module.call(reduce, module.ints(*shape) > -7, axis=axes)
    for reduce, dtype in itertools.product((jnp.argmax, jnp.argmin), (np.float32, np.int32)):
        module.call(reduce, module.ints(*shape, low=0, high=3).astype(dtype), axis=axes[0])
    module.call(lax.reduce, module.floats(*shape), module.floats(), computation=lax.max, dimensions=axes)
    module.call(lambda x: lax.reduce(x, 0, lax.bitwise_xor, axes), module.ints(*shape))
    module.call(lambda x: lax.reduce(x, 0.0, lambda a, b: jnp.sqrt(a * a + b * b), axes), module.floats(*shape, low=0))
    both = lambda a, b: (a[0] + b[0], jnp.maximum(a[1], b[1]))  # noqa: E731
    module.call(lambda x, y: lax.reduce((x, y), (0.0, -99), both, axes), module.floats(*shape), module.ints(*shape))


@case(2 * DRAWS)
def reduce_window(module):
    rank = module.one(1, 4)
    active = [axis in module.subset(range(rank), module.one(1, rank)) or rank == 1 for axis in range(rank)]
    sizes, strides, spacings, dilations = (
        [module.one(1, most if is_active else 1) for is_active in active]
        for most in (3, 2, module.one(1, 2), module.one(1, 2))
    )
    pads = [module.some(2, 0, size - 1) for size in sizes]
    start, combine = module.subset(
        [(0.0, lax.add), (-np.inf, lax.max), (-np.inf, lax.max), (9.0, lax.min), (1.0, lax.mul)], 1
    )[0]
    x = module.floats(*module.some(rank, 5, 6), low=0.5, high=1.5)
    module.call(
        lambda x: jnp.maximum(lax.reduce_window(x, start, combine, sizes, strides, pads, spacings, dilations), -1), x
    )


@case()
def running_results(module):
    for op, reverse in itertools.product((lax.cumsum, lax.cummax, lax.cumprod, lax.cumlogsumexp), (False, True)):
        module.call(op, module.floats(3, 7), axis=1, reverse=reverse)
    module.call(lax.cumsum, module.ints(6, 2), axis=0)


@case(4)
def select_and_scatter(module):
    window = (1, *module.some(2, 1, 3))
    strides = (1, *module.some(2, 1, 2))
    padding = module.subset(["SAME", "VALID"], 1)[0]
    pool = lambda x: lax.reduce_window(x, -np.inf, lax.max, window, strides, padding)  # noqa: E731
    module.call(jax.grad(lambda x: (pool(x) ** 2).sum()), module.ints(2, 5, 6).astype(np.float32))


@case(3)
def sort(module):
    shape = module.some(module.one(1, 3), 2, 7)
    axis = module.one(0, len(shape) - 1)
    keys = module.ints(*shape, low=-2, high=2)
    module.call(jnp.sort, module.floats(*shape), axis=axis)
    for descending in (False, True):
        module.call(jnp.argsort, keys.astype(np.float32), axis=axis, descending=descending)
    for count in (1, 2):
        module.call(
            lambda *x, count=count: lax.sort(x, axis, num_keys=count), keys, module.floats(*shape), module.ints(*shape)
        )


@case()
def control_flow(module):
    branches = [lambda x: x + 1, jnp.tanh, lambda x: x[::-1] * 2]
    for index in (-1, 0, 1, 2, 7):
        module.call(lambda at, x: lax.switch(at, branches, x), np.int32(index), module.floats(4))
    module.call(
        lambda x, y: lax.while_loop(lambda state: state.sum() < 50, lambda state: state * 2 + y, x),
        *module.floats(2, 3, low=0.1),
    )
    step = lambda total, x: (lax.cond(x[0] > 0, operator.add, operator.sub, total, x), total)  # noqa: E731
    for reverse in (False, True):
        module.call(lambda x, reverse=reverse: lax.scan(step, x[0], x, reverse=reverse), module.floats(5, 3))


@case()
def composite(module):
    module.call(
        lax.composite(lambda x, y, gain: x * gain + jnp.sin(y), name="my.blend"),
        module.floats(4),
        module.floats(4),
        gain=3.0,
    )


@case()
def seeded_noise(module):
    module.call(lambda seed: jax.random.normal(jax.random.key(seed), (7,)), np.int32(3))


@case()
def ops_that_jax_spells_otherwise(module):
    module.text(
        """
        => T0 stablehlo.logistic $0 : T0
        => T0 stablehlo.tan $0 : T0
        => tensor<4x3x2xf32> stablehlo.broadcast_in_dim $0, dims = [2, 1] : (T0) -> RESULT
        => tensor<4x2x3xf32> stablehlo.broadcast $0, sizes = [4] : (T0) -> RESULT
        => tensor<2xf32> stablehlo.dot $0, $1 : (T0, T1) -> RESULT
        => tensor<3x2xf32> stablehlo.einsum $0, $1, config = "ab,b->ba" : (T0, T1) -> RESULT
        => tensor<i32> stablehlo.get_dimension_size $0, dim = 1 : (T0) -> RESULT
        %_pair = stablehlo.tuple $0, $1 : tuple<T0, T1>
        %_all = stablehlo.tuple $2, %_pair : tuple<T2, tuple<T0, T1>>
        %_inner = stablehlo.get_tuple_element %_all[1] : (tuple<T2, tuple<T0, T1>>) -> tuple<T0, T1>
        %_last = stablehlo.get_tuple_element %_inner[1] : (tuple<T0, T1>) -> T1
        => T1 stablehlo.negate %_last : T1
        %_token = stablehlo.create_token : !stablehlo.token
        %_after = stablehlo.after_all %_token, %_token : !stablehlo.token
        => T1 "stablehlo.if"($2) ({ stablehlo.return $1 : T1 }, {
            %_n = stablehlo.abs %_last : T1
            stablehlo.return %_n : T1 }) : (T2) -> T1
        => T0 "stablehlo.map"($0, $0) ({ ^bb0(%_a: tensor<f32>, %_b: tensor<f32>):
            %_c = stablehlo.constant dense<2.5> : tensor<f32>
            %_d = stablehlo.multiply %_a, %_c : tensor<f32>
            %_e = stablehlo.atan2 %_d, %_b : tensor<f32>
            stablehlo.return %_e : tensor<f32> }) {dimensions = array<i64: 0, 1>} : (T0, T0) -> T0
        => T0 stablehlo.custom_call @Sharding($0) {mhlo.sharding = "{replicated}"} : (T0) -> T0
        """,
        *(module.floats(2, 3, low=-1, high=1), module.floats(3), np.array(False)),
    )
    for direction in ("LT", "GE", "EQ"):
        body = f"=> tensor<5xi1> stablehlo.compare {direction}, $0, $1, TOTALORDER : (T0, T0) -> RESULT"
        module.text(body, np.float32([1, 2, 2, -3, 0]), np.float32([2, 1, 2, -4, 0]))


@case()
def rare_dimension_numbers(module):
    module.text(
        """
        => tensor<2x3x4xf32> "stablehlo.gather"($0, $1) {slice_sizes = array<i64: 1, 1, 3>, dimension_numbers =
            #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0, 1], start_index_map = [1, 0],
            index_vector_dim = 0>} : (T0, T1) -> tensor<2x3x4xf32>
        => tensor<2x2x4x5x3xf32> "stablehlo.gather"($0, $1) {slice_sizes = array<i64: 1, 5, 3>, dimension_numbers =
            #stablehlo.gather<offset_dims = [3, 4], collapsed_slice_dims = [0], start_index_map = [0],
            index_vector_dim = 3>} : (T0, T1) -> tensor<2x2x4x5x3xf32>
        => tensor<4x3x2xf32> stablehlo.convolution($0, $2) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
            window = {stride = [2], pad = [[1, 1]], reverse = [true]}
            {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (T0, T2) -> tensor<4x3x2xf32>
        """,
        *(module.floats(4, 5, 3), module.ints(2, 2, 4, low=-1, high=5, dtype=np.int64), module.floats(3, 3, 2)),
    )


@case()
def sizes_as_operands(module):
    module.text(
        """
        %_none = stablehlo.constant dense<[0, 1]> : tensor<2xi32>
        %_pads = stablehlo.constant dense<[2, -1]> : tensor<2xi32>
        %_shape = stablehlo.constant dense<[3, 4]> : tensor<2xi32>
        %_wide = stablehlo.constant dense<[4, 2, 3]> : tensor<3xi32>
        %_sizes = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
        %_steps = stablehlo.constant dense<[2, 1]> : tensor<2xi32>
        %_ends = stablehlo.constant dense<[4, 3]> : tensor<2xi32>
        %_edges = stablehlo.constant dense<[[1, 0]]> : tensor<1x2xi32>
        => tensor<?x?xf32> stablehlo.dynamic_reshape $0, %_shape : (T0, tensor<2xi32>) -> RESULT
        => tensor<?x?xi32> stablehlo.dynamic_iota %_shape, dim = 1 : (tensor<2xi32>) -> RESULT
        => tensor<?x2x3xf32> stablehlo.dynamic_broadcast_in_dim $0, %_wide, dims = [0, 2]
            : (T0, tensor<3xi32>) -> tensor<?x2x3xf32>
        => tensor<?x?xf32> stablehlo.dynamic_pad $0, $1, %_pads, %_none, %_none
            : (T0, T1, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<?x?xf32>
        => tensor<?x?xf32> stablehlo.real_dynamic_slice $0, %_none, %_ends, %_steps
            : (T0, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<?x?xf32>
        => tensor<2x?xf32> "stablehlo.dynamic_gather"($0, $2, %_sizes) {dimension_numbers = #stablehlo.gather<
            offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0, 1], index_vector_dim = 1>}
            : (T0, T2, tensor<2xi32>) -> tensor<2x?xf32>
        => tensor<1x?x2xf32> "stablehlo.dynamic_conv"($3, $4, %_edges) {batch_group_count = 1 : i64,
            dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, feature_group_count = 1 : i64}
            : (T3, T4, tensor<1x2xi32>) -> tensor<1x?x2xf32>
        """,
        *(
            module.floats(4, 3),
            module.floats(),
            module.ints(2, 2, low=0, high=3),
            module.floats(1, 6, 3),
            module.floats(2, 3, 2),
        ),
    )


@case(without=("mlir",))
def bounded_sizes(module):
    bounded = "tensor<?x3xf32, #stablehlo.bounds<5, ?>>"
    module.text(
        f"""
        %_zero = stablehlo.constant dense<0.0> : tensor<f32>
        %_first = stablehlo.set_dimension_size $0, $1, dim = 0 : (T0, T1) -> {bounded}
        %_exp = stablehlo.exponential %_first : {bounded}
        => T1 stablehlo.get_dimension_size %_exp, dim = 0 : ({bounded}) -> T1
        => tensor<3xf32> stablehlo.reduce(%_exp init: %_zero) applies stablehlo.add across dimensions = [0]
            : ({bounded}, tensor<f32>) -> tensor<3xf32>
        """,
        *(module.floats(5, 3), np.array(3, np.int32)),
    )


@case(3)
def batch_norms(module):
    shape = module.some(3, 2, 4)
    axis = module.one(0, 2)
    attrs = f"{{epsilon = 0.01 : f32, feature_index = {axis} : i64}}"
    module.text(
        f"""
        => T0 "stablehlo.batch_norm_inference"($0, $1, $2, $3, $4) {attrs} : (T0, T1, T1, T1, T1) -> T0
        %_a:3 = "stablehlo.batch_norm_training"($0, $1, $2) {attrs} : (T0, T1, T1) -> (T0, T1, T1)
        %_b:3 = "stablehlo.batch_norm_grad"($0, $1, $3, $4, $5) {attrs} : (T0, T1, T1, T1, T0) -> (T0, T1, T1)
        """
        + "".join(f"=> T{min(at, 1)} %_{name}#{at}\n" for name in "ab" for at in range(3)),
        *(module.floats(*shape), *module.floats(4, shape[axis], low=0.2), module.floats(*shape)),
    )


@case()
def linear_algebra(module):
    root = module.floats(2, 4, 4)
    square = root @ root.transpose(0, 2, 1) + 3 * np.eye(4, dtype=np.float32)
    for lower, keeps in (("true", "GE"), ("false", "LE")):
        module.text(
            f"""
            %_rows = stablehlo.iota dim = 1 : T0
            %_columns = stablehlo.iota dim = 2 : T0
            %_keeps = stablehlo.compare {keeps}, %_rows, %_columns : (T0, T0) -> tensor<2x4x4xi1>
            %_root = stablehlo.cholesky $0, lower = {lower} : T0
            => T0 stablehlo.select %_keeps, %_root, %_rows : tensor<2x4x4xi1>, T0
            """,
            square,
        )
    for left, lower, unit, turn in itertools.product(*[("true", "false")] * 3, ("NO_TRANSPOSE", "TRANSPOSE")):
        attrs = (
            f"left_side = {left}, lower = {lower}, unit_diagonal = {unit}, transpose_a = #stablehlo<transpose {turn}>"
        )
        given = module.floats(2, *((4, 3) if left == "true" else (3, 4)))
        module.text(f'=> T1 "stablehlo.triangular_solve"($0, $1) {{{attrs}}} : (T0, T1) -> T1', square + root, given)


@case()
def quantized_types(module):
    def kind(shape, element):
        return f"tensor<{shape}x!quant.uniform<{element}>>"

    x = kind("2x3", "i8:f32, 0.03:-5")
    narrow = kind("2x3", "i8<-127:127>:f32, 0.01")
    weights = kind("3x2", "i8:f32:1, {0.02, 0.05}")
    product = kind("2x2", "i8:f32, 0.11:-8")
    module.text(
        f"""
        %_x = stablehlo.uniform_quantize $0 : (T0) -> {x}
        %_narrow = stablehlo.uniform_quantize $0 : (T0) -> {narrow}
        %_weights = stablehlo.constant() {{value = dense<[[10, -20], [35, 47], [-51, 6]]> : tensor<3x2xi8>}}
            : () -> {weights}
        %_sum = stablehlo.add %_x, %_x : {x}
        %_product = stablehlo.dot_general %_sum, %_weights, contracting_dims = [1] x [0] : ({x}, {weights}) -> {product}
        => T0 stablehlo.uniform_dequantize %_narrow : ({narrow}) -> T0
        => T0 stablehlo.uniform_dequantize %_sum : ({x}) -> T0
        => tensor<2x2xf32> stablehlo.uniform_dequantize %_product : ({product}) -> RESULT
        """,
        module.floats(2, 3),
    )
