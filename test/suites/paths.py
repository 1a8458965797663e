"""The paths that a site allows, and those that work."""


def cases(build):
    yield from ()
