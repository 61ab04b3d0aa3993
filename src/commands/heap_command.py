"""GDB's `heap` command. clearheap does the work; this lends it GDB's view of the process."""

from __future__ import annotations

import json
import os
import re
import socket
import struct
import subprocess
import tempfile

import gdb

# `clearheap gdb --script` puts its own path here.
CLEARHEAP = b"clearheap"
SMALLEST_PAGE = 4096
VIEWS = {
    "summary": "Show where the heap's bytes are, and why RSS is this high.",
    "arenas": "Show each arena's figures and regions.",
    "bins": "Show every tcache, fastbin, bin, top and size of slab.",
    "chunks": "List the chunks.\nUsage: heap chunks [--address A..B] [--size N..M] [--state S,...]",
    "leaks": "Show the blocks that nothing points to.",
    "verify": "Find the first broken header or link, and its likely culprit.",
}


def unsigned(value: gdb.Value) -> int:
    return int(value) % (1 << 8 * min(value.type.sizeof, 8))


def register(frame: gdb.Frame, name: str) -> int | None:
    """Returns None for a register that this machine lacks, or that is no number."""
    try:
        return unsigned(frame.read_register(name))
    except (ValueError, gdb.error):
        return None


def describe(thread: gdb.InferiorThread) -> dict[str, object]:
    thread.switch()
    frame = gdb.newest_frame()
    names = (each.name for each in frame.architecture().registers("general"))
    general = (register(frame, name) for name in names)
    return {
        "id": thread.ptid[1],
        "stack_pointer": register(frame, "sp"),
        "thread_pointer": register(frame, "fs_base") or register(frame, "tpidr"),
        "general": [value for value in general if value],
    }


def describe_threads(inferior: gdb.Inferior) -> bytes:
    if any(thread.is_running() for thread in inferior.threads()):
        raise gdb.GdbError("A thread is running. Stop them all with `interrupt -a`.")
    thread, frame = gdb.selected_thread(), gdb.selected_frame()
    try:
        threads = [describe(each) for each in inferior.threads()]
        return json.dumps(threads).encode() + b"\n"
    finally:
        thread.switch()
        frame.select()


def read(inferior: gdb.Inferior, address: int, length: int) -> bytes:
    """Returns the bytes up to the first page that cannot be read."""
    try:
        return bytes(inferior.read_memory(address, length))
    except (gdb.error, OverflowError):
        first = SMALLEST_PAGE - address % SMALLEST_PAGE
        if length <= first:
            return b""
    half = first + (length - first) // (2 * SMALLEST_PAGE) * SMALLEST_PAGE
    start = read(inferior, address, half)
    if len(start) < half:
        return start
    return start + read(inferior, address + half, length - half)


def serve(inferior: gdb.Inferior, channel: socket.socket, threads: bytes) -> None:
    """Answers requests until clearheap exits. Under Yama, only GDB may read the process."""
    try:
        channel.sendall(threads)
        while len(request := channel.recv(16, socket.MSG_WAITALL)) == 16:
            data = read(inferior, *struct.unpack("<QQ", request))
            channel.sendall(struct.pack("<Q", len(data)) + data)
    except ConnectionError:
        pass  # It has ended without reading, and its output says why.


def locate(inferior: gdb.Inferior) -> tuple[list[str], bytes]:
    """Returns clearheap's words for the inferior, and what to tell it first."""
    kind = inferior.connection.type if inferior.connection and inferior.pid else None
    if kind == "native":
        return [str(inferior.pid), "--through-gdb"], describe_threads(inferior)
    if kind == "core":
        files = gdb.execute("info target", to_string=True)
        if core := re.search(r"`(.*)',\s+file type", files):
            return [os.path.abspath(core[1])], b""
    if kind is None:
        raise gdb.GdbError("The program is not running. Use `run`, or `core FILE`.")
    raise gdb.GdbError(f"`heap` needs a local process or a core, not a {kind} target.")


def run(command: str, words: list[str]) -> None:
    inferior = gdb.selected_inferior()
    target, threads = locate(inferior)
    environment = dict(os.environ)
    if os.isatty(1) and gdb.parameter("style enabled"):
        environment["CLICOLOR_FORCE"] = "1"
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            [os.fsdecode(CLEARHEAP), command, *target, *words],
            stdin=theirs.fileno(),
            stdout=output,
            stderr=output,
            env=environment,
        ) as child:
            theirs.close()
            try:
                serve(inferior, ours, threads)
            except BaseException:
                child.kill()
                raise
        output.seek(0)
        # Status 23 is an answer, that of `verify`. A failure should end a GDB script.
        if child.returncode not in (0, 23):
            raise gdb.GdbError(output.read().decode().rstrip())
        for line in output:
            gdb.write(line.decode())


def address_for(value: gdb.Value) -> int | None:
    """A variable that is too narrow to hold an address stands for its own."""
    kind, own = value.type.strip_typedefs(), value.address
    is_wide = own is None or kind.sizeof == own.type.sizeof
    if kind.code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_INT) and is_wide:
        return unsigned(value)
    return None if own is None else unsigned(own)


class Relay(gdb.Command):
    """Passes its arguments on to clearheap."""

    def __init__(self, name: str, words: list[str], summary: str) -> None:
        self.__doc__ = summary
        self.words = words
        super().__init__(name, gdb.COMMAND_DATA, prefix=name == "heap")

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.dont_repeat()
        run(self.words[0], self.words[1:] + gdb.string_to_argv(argument))


class Where(gdb.Command):
    """Say what an address is: a symbol, a thread's stack, or a chunk.
    Usage: heap where EXPR
    A pointer, or a number as wide, is the address. Anything else stands for its own."""

    def __init__(self) -> None:
        super().__init__("heap where", gdb.COMMAND_DATA, gdb.COMPLETE_EXPRESSION)

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.dont_repeat()
        try:
            address = address_for(gdb.parse_and_eval(argument))
        except gdb.error as error:
            raise gdb.GdbError(str(error)) from None
        if address is None:
            raise gdb.GdbError(f"{argument} is no pointer, and has no address.")
        run("layout", ["--address", hex(address)])


Relay("heap", ["inspect"], "Show glibc's or clearheap's heap.\nAlone, its summary.")
for view, summary in VIEWS.items():
    Relay(f"heap {view}", ["inspect", view], summary)
Relay("heap layout", ["layout"], "Draw the address space from top to bottom.")
Where()
