"""Scalar arithmetic that LLVM can vectorise: bfloat16 conversion, exp, log1p, sigmoid and tanh.

Numba has no bfloat16, so such arrays arrive as uint16. Its `exp` and `log1p` call the C library
one value at a time, which is ten times slower than these polynomials.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gnnlit.kernels.cpu.jit import jit_inline

# A Python float literal would promote the arithmetic to float64.
f32 = np.float32
ZERO = f32(0)
HALF = f32(0.5)
ONE = f32(1)
TWO = f32(2)

_FLOAT = ir.FloatType()
_INT16 = ir.IntType(16)
_INT32 = ir.IntType(32)


@intrinsic
def to_float32(typing_context: Any, stored: Any) -> Any:
    """Convert a stored float32, or the uint16 bits of a bfloat16, to float32."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit the LLVM IR that shifts bfloat16 bits into the high half of a float32."""
        if stored == types.float32:
            return arguments[0]
        return builder.bitcast(builder.shl(builder.zext(arguments[0], _INT32), _INT32(16)), _FLOAT)

    return types.float32(stored), generate_ir


@intrinsic
def to_storage(typing_context: Any, value: Any, array: Any) -> Any:
    """Round a float32 `value` to the element type of `array`: float32, or bfloat16 as uint16."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit the LLVM IR that rounds a float32 to its high 16 bits, unless it is stored whole."""
        if array.dtype == types.float32:
            return arguments[0]
        bits = builder.add(builder.bitcast(arguments[0], _INT32), _INT32(0x8000))
        return builder.trunc(builder.lshr(bits, _INT32(16)), _INT16)

    return array.dtype(types.float32, array), generate_ir


@intrinsic
def fmax(typing_context: Any, first: Any, second: Any) -> Any:
    """Return the larger of two float32 values, in the form that LLVM vectorises as a reduction."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit a call to `llvm.maxnum` that assumes no NaN and ignores the sign of zero."""
        function_type = ir.FunctionType(_FLOAT, [_FLOAT, _FLOAT])
        maxnum = builder.module.declare_intrinsic("llvm.maxnum", [_FLOAT], function_type)
        return builder.call(maxnum, arguments, fastmath=("nnan", "nsz"))

    return types.float32(types.float32, types.float32), generate_ir


@intrinsic
def _exp2_integer(typing_context: Any, exponent: Any) -> Any:
    """Return 2 ** `exponent`, for a float32 that holds an integer in the normal range."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit the LLVM IR that writes the biased exponent into a float32's exponent bits."""
        biased = builder.add(builder.fptosi(arguments[0], _INT32), _INT32(127))
        return builder.bitcast(builder.shl(biased, _INT32(23)), _FLOAT)

    return types.float32(types.float32), generate_ir


@jit_inline
def exp_nonpositive(x: np.float32) -> np.float32:
    """Compute exp(x) for x ≤ 0, to a relative error of about 1e-6.

    `x` is clamped at -40: smaller results change no sum, and would become slow subnormals.
    """
    x = fmax(x, f32(-40))
    exponent = np.rint(x * f32(1.4426950408889634))  # x / ln 2
    r = x - exponent * f32(0.6931471805599453)  # the remainder, for a Taylor series
    high_terms = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = ONE + r * (ONE + r * (HALF + r * (f32(1 / 6) + r * high_terms)))
    return series * _exp2_integer(exponent)


@jit_inline
def log1p_unit_interval(x: np.float32) -> np.float32:
    """Compute log(1 + x) for 0 ≤ x ≤ 1, as the series of 2 · atanh(s) with s = x / (2 + x)."""
    s = x / (TWO + x)
    s2 = s * s
    high_terms = f32(1 / 7) + s2 * (f32(1 / 9) + s2 * f32(1 / 11))
    return TWO * s * (ONE + s2 * (f32(1 / 3) + s2 * (f32(1 / 5) + s2 * high_terms)))


@jit_inline
def sigmoid(x: np.float32) -> np.float32:
    """Compute the logistic function without overflow."""
    exp_neg_abs = exp_nonpositive(-abs(x))
    return (ONE if x >= ZERO else exp_neg_abs) / (ONE + exp_neg_abs)


@jit_inline
def tanh(x: np.float32) -> np.float32:
    """Compute tanh(x) from the sigmoid, or from its Taylor series for |x| < 0.1.

    Near 0 the sigmoid form suffers cancellation, and newly initialised embeddings are that small.
    """
    x2 = x * x
    series = x * (ONE + x2 * (f32(-1 / 3) + x2 * f32(2 / 15)))
    from_sigmoid = TWO * sigmoid(TWO * x) - ONE
    return series if x2 < f32(0.01) else from_sigmoid
