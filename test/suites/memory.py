"""Buffers in unusual memory."""


def cases(build):
    yield from ()
