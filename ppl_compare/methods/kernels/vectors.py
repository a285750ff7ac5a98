"""Just enough of a language, over LLVM, to write vectorised loops that XLA can call."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir

FLOAT, INT, INT32, BYTE = ir.FloatType(), ir.IntType(64), ir.IntType(32), ir.IntType(8)
POINTER = ir.PointerType()
FINITE = ["nnan", "nsz"]  # lets a comparison and a choice become one min or max

# Byte offsets in the structures of XLA's foreign function interface (xla/ffi/api/c_api.h),
# which keeps them fixed within major version 0. XLA refuses a handler of any other version.
FFI_VERSION = (0, 1)
FRAME_EXTENSION, FRAME_ARGUMENTS, FRAME_RESULTS, BUFFER_DATA = 8, 72, 112, 24
EXTENSION_TYPE, METADATA_TYPE, EXTENSION_METADATA, METADATA_VERSION = 8, 1, 24, 24


def has_wide_registers() -> bool:
    return binding.get_host_cpu_features().get("avx512f", False)


@dataclass(frozen=True)
class Value:
    """An index or a vector of floats, with arithmetic that emits instructions.

    On the right of an operator, a number or a vector of one is spread over the lanes.
    """

    builder: ir.IRBuilder
    raw: Any

    def __add__(self, other: "Value | float") -> "Value":
        return self._emit("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._emit("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._emit("mul", other)

    def __truediv__(self, other: "Value") -> "Value":
        return self._emit("div", other)

    def __rtruediv__(self, number: float) -> "Value":
        return Value(self.builder, self._like(number)) / self

    __radd__, __rmul__ = __add__, __mul__

    def sqrt(self) -> "Value":
        return Value(self.builder, self._intrinsic("sqrt", self.raw.type, self.raw))

    def sum(self) -> "Value":
        """Of the lanes, as a vector of one."""
        total = self._intrinsic("vector.reduce.fadd", FLOAT, FLOAT(-0.0), self.raw)
        single = ir.VectorType(FLOAT, 1)(None)
        return Value(self.builder, self.builder.insert_element(single, total, INT32(0)))

    def spread(self, lanes: int) -> "Value":
        """A vector of one, repeated."""
        mask = ir.VectorType(INT32, lanes)(None)
        return Value(self.builder, self.builder.shuffle_vector(self.raw, self.raw, mask))

    def clip(self, low: float, high: float) -> "Value":
        value, build = self.raw, self.builder
        for relation, bound in ((">", self._like(low)), ("<", self._like(high))):
            inside = build.fcmp_ordered(relation, value, bound, flags=FINITE)
            value = build.select(inside, value, bound, flags=FINITE)
        return Value(build, value)

    def _emit(self, operation: str, other: "Value | float") -> "Value":
        build, operand = self.builder, self._like(other)
        if self.raw.type == INT:
            return Value(build, getattr(build, operation)(self.raw, operand))
        # "contract" lets a product and a sum fuse into one instruction.
        return Value(build, getattr(build, f"f{operation}")(self.raw, operand, flags=["contract"]))

    def _like(self, other: "Value | float") -> Any:
        kind = self.raw.type
        if isinstance(other, Value):
            return other.raw if other.raw.type == kind else other.spread(kind.count).raw
        return kind([float(other)] * kind.count) if isinstance(kind, ir.VectorType) else kind(other)

    def _intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        module, name = self.builder.module, f"llvm.{name}.v{self.raw.type.count}f32"
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.builder.call(function, arguments, fastmath=("reassoc",))


Index = Value | int


@dataclass(frozen=True)
class Buffer:
    """A C-ordered array of floats. Vectors run along its last axis."""

    builder: ir.IRBuilder
    start: Any
    shape: tuple[int, ...]

    def load(self, lanes: int, *index: Index) -> Value:
        kind = ir.VectorType(FLOAT, lanes)
        return Value(self.builder, self.builder.load(self._address(index), typ=kind, align=4))

    def broadcast(self, lanes: int, *index: Index) -> Value:
        return self.load(1, *index).spread(lanes)

    def store(self, value: Value, *index: Index) -> None:
        self.builder.store(value.raw, self._address(index), align=4)

    def add_lanes(self, value: Value, *index: Index) -> None:
        """Add the sum of the vector's lanes to one element."""
        self.store(self.load(1, *index) + value.sum(), *index)

    def part(self, start: int, *shape: int) -> "Buffer":
        """A stretch of a flat buffer, as an array of its own."""
        return Buffer(self.builder, self._address([start]), shape)

    def _address(self, index: Sequence[Index]) -> Any:
        offset = Value(self.builder, INT(0))
        for position, length in zip(index, self.shape, strict=True):
            offset = offset * length + position
        return self.builder.gep(self.start, [offset.raw], inbounds=True, source_etype=FLOAT)


class Sum:
    """A running sum, which LLVM keeps in a register."""

    def __init__(self, initial: Value) -> None:
        self.builder, self.kind = initial.builder, initial.raw.type
        with self.builder.goto_entry_block():
            self.slot = self.builder.alloca(self.kind)
        self.builder.store(initial.raw, self.slot)

    @property
    def value(self) -> Value:
        return Value(self.builder, self.builder.load(self.slot))

    def add(self, term: Value) -> None:
        self.builder.store((self.value + term).raw, self.slot)


class Program:
    """The body of one XLA handler, which takes and returns arrays of the given shapes."""

    def __init__(self, arguments: Sequence[tuple], results: Sequence[tuple]) -> None:
        self.module = ir.Module()
        function = ir.Function(self.module, ir.FunctionType(POINTER, [POINTER]), "handler")
        self.builder = ir.IRBuilder(function.append_basic_block())
        (frame,) = function.args
        self._answer_version_query(frame)
        self.arguments = self._buffers(self._read(frame, FRAME_ARGUMENTS), arguments)
        self.results = self._buffers(self._read(frame, FRAME_RESULTS), results)

    def zeros(self, lanes: int) -> Value:
        return Value(self.builder, ir.VectorType(FLOAT, lanes)(None))

    @contextmanager
    def loop(self, stop: int, step: int = 1) -> Iterator[Value]:
        """`for i in range(0, stop, step)`, with stop > 0."""
        build = self.builder
        before, body = build.block, build.append_basic_block()
        build.branch(body)
        build.position_at_end(body)
        counter = build.phi(INT)
        counter.add_incoming(INT(0), before)
        yield Value(build, counter)
        following, after = build.add(counter, INT(step)), build.append_basic_block()
        counter.add_incoming(following, build.block)
        build.cbranch(build.icmp_signed("<", following, INT(stop)), body, after)
        build.position_at_end(after)

    def in_groups(self, count: int, size: int, body: Callable[[list[Index]], None]) -> None:
        """Run `body` on the indices below `count`, `size` at a time and then the rest."""
        if whole := count - count % size:
            with self.loop(whole, size) as first:
                body([first + offset for offset in range(size)])
        if whole < count:
            body([*range(whole, count)])

    def compile(self) -> tuple[Any, Any]:
        """The handler for this processor, and the engine that must outlive it."""
        self.builder.ret(POINTER(None))
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            cpu=binding.get_host_cpu_name(),
            features=binding.get_host_cpu_features().flatten(),
            opt=3,
            jit=True,
        )
        module = binding.parse_assembly(str(self.module))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_vectorization = False
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
        return signature(engine.get_function_address("handler")), engine

    def _answer_version_query(self, frame: Any) -> None:
        build, extension = self.builder, self._read(frame, FRAME_EXTENSION)
        with build.if_then(build.icmp_unsigned("!=", extension, POINTER(None))):
            kind = self._read(extension, EXTENSION_TYPE, INT32)
            with build.if_then(build.icmp_signed("==", kind, INT32(METADATA_TYPE))):
                metadata = self._read(extension, EXTENSION_METADATA)
                for position, number in enumerate(FFI_VERSION):
                    build.store(INT32(number), self._at(metadata, METADATA_VERSION + 4 * position))
                build.ret(POINTER(None))

    def _buffers(self, table: Any, shapes: Sequence[tuple]) -> list[Buffer]:
        return [
            Buffer(self.builder, self._read(self._read(table, 8 * position), BUFFER_DATA), shape)
            for position, shape in enumerate(shapes)
        ]

    def _at(self, pointer: Any, offset: int) -> Any:
        return self.builder.gep(pointer, [INT(offset)], source_etype=BYTE)

    def _read(self, pointer: Any, offset: int, kind: Any = POINTER) -> Any:
        return self.builder.load(self._at(pointer, offset), typ=kind)
