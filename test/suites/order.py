"""MPI's order under stalls, and sends that leave without their sender."""


def cases(build):
    yield from ()
