# SPDX-License-Identifier: BSD-3-Clause
"""Large messages through a bounce buffer in shared memory."""

from functools import partial

from .transports import transports

# Microseconds of bounce_wait; None is the default.
WAITS = {
    "a_waiting_sender_copies_some_messages": 10_000_000,
    "no_message_is_bounced": 0,
    "the_receiver_fetches_what_the_sender_has_left": 1_000_000,
    "a_sender_that_computes_is_seldom_asked": None,
    "an_exchange_is_not_bounced": 10_000_000,
    "posting_a_receive_copies_nothing": 10_000_000,
}


def cases(build):
    for transport in transports(build):
        if transport.label == "uct:posix,cma":
            for case, wait in WAITS.items():
                yield f"bounce/{case}", partial(build.job, case=case, transport=transport.but(bounce_wait=wait))
