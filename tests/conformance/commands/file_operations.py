# SPDX-License-Identifier: MIT
"""What ordinary programs do with files. Runs in a guest, in a folder that reaches the host."""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import socket


def in_children(count, function):
    pids = []
    for index in range(count):
        if not (pid := os.fork()):
            try:
                function(index)
                os._exit(0)
            finally:
                os._exit(1)
        pids.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * count


def create(name, flags=0):
    return os.open(name, os.O_RDWR | os.O_CREAT | flags, 0o644)


def sockets_and_fifos():
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("socket")
        server.listen()
        client.connect("socket")
        client.send(b"hello")
        assert server.accept()[0].recv(9) == b"hello"
    os.mkfifo("fifo")
    fd = os.open("fifo", os.O_RDWR)
    os.write(fd, b"x")
    assert os.read(fd, 1) == b"x"


def locks():
    def is_refused(_):
        try:
            lock(create("lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            assert error.errno == errno.EAGAIN
        else:
            raise AssertionError("two held the lock")

    for lock in fcntl.flock, fcntl.lockf:
        fd = create("lock")
        lock(fd, fcntl.LOCK_EX)
        os.write(fd, b"changed")
        in_children(1, is_refused)
        os.close(fd)


def unlinked_file():
    fd = create("name")
    os.unlink("name")
    os.write(create("name"), b"another file")
    os.write(fd, b"0123456789")
    os.ftruncate(fd, 4)
    assert (os.fstat(fd).st_size, mmap.mmap(fd, 0)[:]) == (4, b"0123")
    assert os.stat("name").st_size == len("another file")


def appends():
    def append(index):
        fd = create("log", os.O_APPEND)
        for _ in range(50):
            os.write(fd, b"%d\n" % index)

    def seek_and_write(index):
        for _ in range(20):
            fd = create("store")
            fcntl.flock(fd, fcntl.LOCK_EX)
            os.lseek(fd, 0, os.SEEK_END)
            os.write(fd, b"%d\n" % index)
            os.close(fd)

    in_children(3, append)
    in_children(3, seek_and_write)
    assert (os.stat("log").st_size, os.stat("store").st_size) == (300, 120)


def first_opens_at_once():
    """Whoever creates or finds the file, all must get the same one, and so the same lock."""
    names = [f"race-{number}" for number in range(40)]

    def count(_):
        for name in names:
            fd = create(name)
            fcntl.flock(fd, fcntl.LOCK_EX)
            os.lseek(fd, 0, os.SEEK_END)
            os.write(fd, b"x")
            os.close(fd)

    in_children(4, count)
    assert [os.stat(name).st_size for name in names] == [4] * len(names)


def mapping_of_a_file_that_appends():
    for name in "created", "reopened":
        os.close(create("reopened"))
        fd = create(name, os.O_APPEND)
        os.write(fd, b"abc")
        with mmap.mmap(fd, 0) as view:
            view[0:1] = b"A"
            os.write(create(name, os.O_APPEND), b"d")
        assert os.pread(fd, 99, 0) == b"Abcd"


def random_operations():
    """Calls and a shared mapping act on one file. The host compares it with `expected`."""
    generator = random.Random(1)
    size = 700_000
    fd = create("mixed")
    os.ftruncate(fd, size)
    view, model = mmap.mmap(fd, size), bytearray(size)
    for step in range(150):
        start = generator.randrange(size)
        end = min(size, start + generator.choice([1, 100, 5000, 5000, 300_000]))
        kind = generator.randrange(5)
        if kind < 2:
            model[start:end] = bytes([step + 1]) * (end - start)
        if kind == 0:
            assert os.pwrite(fd, model[start:end], start) == end - start
        elif kind == 1:
            view[start:end] = model[start:end]
        elif kind == 2:
            assert os.pread(fd, end - start, start) == model[start:end], step
        elif kind == 3:
            assert view[start:end] == model[start:end], step
        else:
            assert os.stat("mixed").st_size == size
    view.close()
    os.close(fd)
    os.write(create("expected"), model)


def device_memory():
    """Its pages cannot be pinned, as a transfer with no copy would need."""
    device = os.open("/dev/accel/accel0", os.O_RDWR)
    request = (ctypes.c_uint64 * 4)(1 << 16)
    fcntl.ioctl(device, 0xC0206443, request)  # DRM_IOCTL_NPU_BO_CREATE
    view = mmap.mmap(device, 1 << 16, offset=request[2])
    view[:] = b"ab" * (1 << 15)
    fd = create("tensor")
    assert os.write(fd, view) == len(view)
    assert os.preadv(fd, [view], 1) == len(view) - 1
    assert view[:4] == b"baba"


sockets_and_fifos()
locks()
unlinked_file()
appends()
first_opens_at_once()
mapping_of_a_file_that_appends()
random_operations()
device_memory()
