"""The threads that share a kernel's parts.

A part goes to whichever thread claims it first, so on a busy machine nobody waits for a thread that has no core.
Numba's own pools wait for every thread at every step, and its OpenMP one does not survive a fork.

The threads meet on a *board* of integers. One kernel uses it at a time, inside `with TEAM`.
"""

import ctypes
import os
import threading
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from .compiling import kernel, step
from .simd import I64, address, call
from .tile import TARGET

# Places on the board. Those that different threads write are a cache line apart.
_UNCLAIMED, _JOB, _ARGUMENTS, _PARTS, _UNFINISHED, _SEATS = 0, 1, 2, 3, 16, 32
# A seat for each thread, the caller's first: whether it sleeps, and the lock that it sleeps on.
_SEAT, _ASLEEP, _BELL = 16, 0, 1
# About a tenth of a millisecond: longer than the gap between two kernels, and far shorter than a time slice.
_SPINS = 5000 if TARGET.instruction else 200_000
_BYTES = ir.IntType(8).as_pointer()
_JOB_TYPE = ir.FunctionType(ir.VoidType(), [_BYTES, I64, I64])

# Python's own locks work without the interpreter's lock, on every platform.
_wait_for: Any = types.ExternalFunction("PyThread_acquire_lock", types.int32(types.intp, types.int32))
_ring = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))


def _atomic(operation: str) -> Any:
    """Changes a place on the board, and gives what was there."""

    @intrinsic
    def change(_: Any, place: Any, value: Any) -> Any:
        return types.int64(place, types.int64), lambda c, builder, s, v: builder.atomic_rmw(operation, *v, "seq_cst")

    return change


_add, _swap = _atomic("add"), _atomic("xchg")


@intrinsic
def _peek(_: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(values[0], "seq_cst", 8)

    return types.int64(place), emit


@intrinsic
def _pause(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if TARGET.instruction:
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return context.get_dummy_value()

    return types.none(), emit


@intrinsic
def _do(_: Any, job: Any, arguments: Any, part: Any, parts: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.call(
            builder.inttoptr(values[0], _JOB_TYPE.as_pointer()), [builder.inttoptr(values[1], _BYTES), *values[2:]]
        )
        return context.get_dummy_value()

    return types.none(*[types.int64] * 4), emit


@step
def _is_ready(board: Any, seat: int) -> Any:
    return _peek(board + _UNCLAIMED) > 0 if seat else _peek(board + _UNFINISHED) == 0


@step
def _wait(board: Any, seat: int) -> None:
    """A helper waits for a part to claim, and the caller for the last part to end."""
    own = board + (_SEATS + seat * _SEAT)
    while True:
        for _ in range(_SPINS):
            if _is_ready(board, seat):
                return
            _pause()
        _swap(own + _ASLEEP, 1)
        # Whoever clears the flag settles it: if another thread did, that one rings.
        if not (_is_ready(board, seat) and _swap(own + _ASLEEP, 0)):
            _wait_for(own[_BELL], 1)


@step
def _wake(board: Any, seat: int) -> None:
    own = board + (_SEATS + seat * _SEAT)
    if _peek(own + _ASLEEP) and _swap(own + _ASLEEP, 0):
        _ring(own[_BELL])


@step
def _work(board: Any) -> None:
    # The job cannot change while a part that was claimed is unfinished.
    part = _add(board + _UNCLAIMED, -1)
    while part > 0:
        _do(board[_JOB], board[_ARGUMENTS], part, board[_PARTS])
        if _add(board + _UNFINISHED, -1) == 1:
            _wake(board, 0)
        part = _add(board + _UNCLAIMED, -1)


@kernel
def _help(board: Any, seat: int) -> None:
    while True:
        _wait(address(board), seat)
        _work(address(board))


@step
def _lead(board: Any, job: int, arguments: int, parts: int) -> None:
    places = address(board)
    if parts > 1:
        places[_JOB], places[_ARGUMENTS], places[_PARTS], places[_UNFINISHED] = job, arguments, parts, parts - 1
        _swap(places + _UNCLAIMED, parts - 1)
        for seat in range(1, min(parts, (len(board) - _SEATS) // _SEAT)):
            _wake(places, seat)
    _do(job, arguments, 0, parts)
    if parts > 1:
        _work(places)
        _wait(places, 0)


@intrinsic
def spread(typing: Any, board: Any, parts: Any, work: Any, arguments: Any) -> Any:
    """Call the step `work(*arguments, part, parts)` for each part, and return when all have ended."""
    work_signature = work.get_call_type(typing, (*arguments, types.int64, types.int64), {})
    lead_signature = numba.typeof(_lead).get_call_type(typing, (board, *[types.int64] * 3), {})

    def invoke(context: Any, builder: Any, dispatcher: Any, signature: Any, values: Any) -> None:
        compiled = dispatcher.overloads[signature.args]
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = cgutils.alloca_once_value(builder, values[3])
        job = ir.Function(builder.module, _JOB_TYPE, builder.module.get_unique_name("job"))
        job.linkage, inner = "internal", ir.IRBuilder(job.append_basic_block())
        given = cgutils.unpack_tuple(inner, inner.load(inner.bitcast(job.args[0], stored.type)))
        invoke(context, inner, work.dispatcher, work_signature, [*given, *job.args[1:]])
        inner.ret_void()
        places = [builder.ptrtoint(pointer, I64) for pointer in (job, stored)]
        invoke(context, builder, _lead, lead_signature, [values[0], *places, values[1]])
        return context.get_dummy_value()

    return types.none(board, types.int64, work, arguments), emit


class Team:
    """`with team as board` lends the board to one kernel. The helpers start on first use, and again after a fork."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock, self._board = threading.Lock(), None

    def __enter__(self) -> Any:
        self._lock.acquire()
        try:
            if self._board is None:
                self._board = self._start()
        except BaseException:
            self._lock.release()
            raise
        return self._board

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _start(self) -> Any:
        board = np.zeros(_SEATS + self.threads * _SEAT, np.int64)
        make = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        take = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
            ("PyThread_acquire_lock", ctypes.pythonapi)
        )
        # Compiled here, so that no helper is inside the compiler when the process forks or ends.
        _help.compile((numba.typeof(board), types.int64))
        for seat in range(self.threads):
            take(bell := make(), 1)
            board[_SEATS + seat * _SEAT + _BELL] = bell
            if seat:
                threading.Thread(target=_help, args=(board, seat), name="gotp-kernels", daemon=True).start()
        return board


TEAM = Team(numba.config.NUMBA_NUM_THREADS)
