"""Unmodified applications between two hosts."""


def cases(build):
    yield from ()
