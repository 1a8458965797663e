/* SPDX-License-Identifier: BSD-3-Clause */
#include "server.h"

#include <errno.h>
#include <unistd.h>

#include "inventory.h"
#include "relay.h"

/* Others wait meanwhile, so a stranger's silence must end well within a client's patience. */
enum { HELLO_SECONDS = GRACE_SECONDS / 4, IDLE_SECONDS = 60 };

static void assign_order(channel_t *link, const inventory_t *inventory, const order_t *order,
                         assignment_t *assignment)
{
    verdict_t verdicts[SIDE_COUNT];

    assignment->match = inventory->offers[order->offer].match;
    assignment->trial = order->trial;
    if (order->on_any_device) {
        assignment->match.device[0] = '\0';
    }
    channel_send(link, &(message_t){.kind = MESSAGE_READY});
    relay_case(link, assignment, verdicts);
}

static void take_orders(const installation_t *installation, channel_t *link,
                        const inventory_t *inventory, const hello_t *client)
{
    assignment_t assignment = {
        .installation = installation, .peer_host = &client->host, .side = SERVER};
    /* Before its first order the client lists its own devices. */
    size_t patience = IDLE_SECONDS + COMPONENT_COUNT * client->timeout;
    message_t message;

    while (channel_receive(link, &message, seconds_from_now(patience))) {
        if (MESSAGE_END == message.kind) {
            return;
        }
        if (MESSAGE_ORDER == message.kind && message.order.offer < inventory->count) {
            assign_order(link, inventory, &message.order, &assignment);
            patience = IDLE_SECONDS;
        } else {
            channel_reject(link);
        }
    }
    channel_give_up(link);
}

bool server_serve(const installation_t *installation, channel_t *link)
{
    message_t message;
    inventory_t inventory;

    if (!channel_expect(link, MESSAGE_HELLO, &message, seconds_from_now(HELLO_SECONDS))) {
        return false;
    }
    const hello_t client = message.hello;

    message.hello.host = installation->host;
    channel_send(link, &message);
    inventory_take(&inventory, installation, &client);
    inventory_send(&inventory, link, &client);
    take_orders(installation, link, &inventory, &client);
    return true;
}

static bool is_short_of_resources(int error)
{
    return EMFILE == error || ENFILE == error || ENOMEM == error || ENOBUFS == error;
}

static status_t accept_clients(const installation_t *installation, int listener, bool once,
                               problem_t *problem)
{
    for (;;) {
        address_t client;
        channel_t link = {.socket = net_accept(listener, &client)};

        if (link.socket < 0 && is_short_of_resources(errno)) {
            problem_set(problem,
                        "cannot accept a client: %s; check this host's memory and ulimit -n",
                        strerror(errno));
            return STATUS_CANNOT_RUN;
        }
        if (link.socket < 0) {
            continue;
        }
        const bool was_client = server_serve(installation, &link);

        if (NULL != link.fault) {
            printf("dropped %s: %s\n", client.host, link.fault);
        } else {
            printf("served %s\n", client.host);
        }
        close(link.socket);
        if (once && was_client) {
            return NULL != link.fault ? STATUS_CANNOT_RUN : STATUS_PASSED;
        }
    }
}

status_t server_run(const installation_t *installation, const options_t *options,
                    problem_t *problem)
{
    address_t address = options->address;
    const int listener = net_listen(&address, problem);

    if (listener < 0) {
        return STATUS_CANNOT_RUN;
    }
    printf("listening on %s port %s\n", address.host, address.port);

    const status_t status = accept_clients(installation, listener, options->once, problem);
    close(listener);
    return status;
}
