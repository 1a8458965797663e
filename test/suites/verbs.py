"""Verbs devices as sites set them up."""


def cases(build):
    yield from ()
