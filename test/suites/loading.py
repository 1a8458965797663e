"""What loading Trident changes in a job that did not ask for it."""


def cases(build):
    yield from ()
