"""What the kernels need beyond numba's Python: pointers, records, and memory that threads share.

The compiled code allocates nothing and raises nothing, so it runs without numba's runtime and without the GIL.
"""

import operator
from typing import get_args

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from ..processor import this_processor

PROCESSOR = this_processor()
WORD = ir.IntType(64)
OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}

# NaN and infinity keep their meaning under both, since broken logits must show.
compiled = numba.njit(fastmath={"contract"}, **OPTIONS)
compiled_sum = numba.njit(fastmath={"contract", "reassoc"}, **OPTIONS)  # its loops may add in any order
inlined = numba.njit(fastmath={"contract"}, forceinline=True, **OPTIONS)  # so that a loop over it becomes vectors


def compiled_once(signature):
    """Return a decorator for a large function, which numba would otherwise compile for each constant argument."""
    return numba.njit(signature, fastmath={"contract"}, **OPTIONS)


def _type_of(annotation):
    """Return numba's type for a field of a record."""
    if annotation in (int, bool):
        return types.int64
    if annotation is float:
        return types.float32
    if hasattr(annotation, "_fields"):
        return types.BaseTuple.from_types([_type_of(own) for own in annotation.__annotations__.values()], annotation)
    return types.CPointer(getattr(types, get_args(annotation)[1]))


def _load_field(context, builder, kind, words):
    """Load a value of numba's type `kind` from the next of `words`, an iterator over their addresses."""
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, [_load_field(context, builder, own, words) for own in kind])
    word = builder.load(next(words))
    if isinstance(kind, types.CPointer):
        return builder.inttoptr(word, context.get_value_type(kind))
    if kind == types.float32:
        return builder.fptrunc(builder.bitcast(word, ir.DoubleType()), ir.FloatType())
    return word


def reader_of(record):
    """Return a function that loads a record of this class from an address."""
    kind = _type_of(record)

    @intrinsic
    def read(typing_context, address):
        def generate(context, builder, signature, arguments):
            first = builder.inttoptr(arguments[0], WORD.as_pointer())
            words = (builder.gep(first, [WORD(number)]) for number in range(2**10))
            return _load_field(context, builder, kind, words)

        return kind(types.int64), generate

    return read


def _pointer_maker(element):
    @intrinsic
    def pointer_at(typing_context, address):
        def generate(context, builder, signature, arguments):
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), generate

    return pointer_at


floats_at = _pointer_maker(types.float32)
longs_at = _pointer_maker(types.int64)
integers_at = _pointer_maker(types.int32)
shorts_at = _pointer_maker(types.int16)
bytes_at = _pointer_maker(types.int8)


@intrinsic
def address_of(typing_context, pointer):
    """Return a pointer's address, which is 0 for a field that the host left as None."""

    def generate(context, builder, signature, arguments):
        return builder.ptrtoint(arguments[0], WORD)

    return types.int64(pointer), generate


@intrinsic
def _moved(typing_context, pointer, values):
    def generate(context, builder, signature, arguments):
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.int64), generate


@overload(operator.add, jit_options={"forceinline": True, "_nrt": False})
def _add_to_pointer(pointer, values):
    """`pointer + n` points `n` values further on, as in C."""
    if isinstance(pointer, types.CPointer):
        return lambda pointer, values: _moved(pointer, values)
    return None


def _reinterpreter(source, target):
    @intrinsic
    def reinterpret(typing_context, value):
        def generate(context, builder, signature, arguments):
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return reinterpret


bits_of = _reinterpreter(types.float32, types.int32)
float_with_bits = _reinterpreter(types.int32, types.float32)


@intrinsic
def load_shared(typing_context, pointer):
    """Read a word. All that its writer did before writing it can then be seen."""

    def generate(context, builder, signature, arguments):
        return builder.load_atomic(arguments[0], "acquire", 8)

    return types.int64(pointer), generate


@intrinsic
def store_shared(typing_context, pointer, value):
    def generate(context, builder, signature, arguments):
        builder.store_atomic(arguments[1], arguments[0], "release", 8)

    return types.void(pointer, types.int64), generate


@intrinsic
def add_shared(typing_context, pointer, value):
    """Add to a word in one step, and return what it held before."""

    def generate(context, builder, signature, arguments):
        return builder.atomic_rmw("add", arguments[0], arguments[1], "acq_rel")

    return types.int64(pointer, types.int64), generate


@intrinsic
def pause(typing_context):
    """Tell the core that this thread is in a waiting loop."""

    def generate(context, builder, signature, arguments):
        if PROCESSOR.is_x86:
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif PROCESSOR.triple.startswith(("aarch64", "arm64")):
            call_llvm(builder, "llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))  # its `yield` takes no time

    return types.void(), generate


@intrinsic
def call_address(typing_context, address):
    """Call a C function that takes no arguments."""

    def generate(context, builder, signature, arguments):
        builder.call(builder.inttoptr(arguments[0], ir.FunctionType(ir.IntType(32), []).as_pointer()), [])

    return types.void(types.int64), generate


def call_llvm(builder, name, result, *arguments):
    """Emit a call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@inlined
def token_of(activations, token):
    """Return a pointer to the first channel of a token."""
    row = token // activations.steps
    step = token - row * activations.steps
    return activations.values + (row * activations.row_stride + step * activations.step_stride)


@inlined
def share_of(items, task, tasks):
    """Return the range of items that falls to a task."""
    return range(items * task // tasks, items * (task + 1) // tasks)
