/* SPDX-License-Identifier: BSD-3-Clause */
/* Asking the kernel's routing tables about an interface. Hosts with several rails often give each a
 * table of its own, which only netlink lists. */
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <unistd.h>

#include "ip.h"

/* The kernel itself adds the route to an interface's own subnet. */
static bool leads_beyond_subnet(const struct nlmsghdr *message, unsigned interface)
{
    const struct rtmsg *route = NLMSG_DATA(message);
    size_t at = NLMSG_SPACE(sizeof(*route));

    if (message->nlmsg_len < at || RTN_UNICAST != route->rtm_type
        || RTPROT_KERNEL == route->rtm_protocol) {
        return false;
    }
    bool has_gateway = false;
    bool uses_interface = false;
    while (at + RTA_LENGTH(sizeof(uint32_t)) <= message->nlmsg_len) {
        const struct rtattr *attribute = (const void *) ((const char *) message + at);

        has_gateway |= RTA_GATEWAY == attribute->rta_type;
        uses_interface |= RTA_OIF == attribute->rta_type
                          && interface == *(const uint32_t *) RTA_DATA(attribute);
        at += RTA_ALIGN(tri_max(attribute->rta_len, sizeof(*attribute)));
    }
    return has_gateway && uses_interface;
}

static bool read_routes(int netlink, unsigned interface)
{
    _Alignas(struct nlmsghdr) char buffer[8 * TRI_KIB];

    for (ssize_t length; (length = recv(netlink, buffer, sizeof(buffer), 0)) > 0;) {
        for (size_t at = 0; at + sizeof(struct nlmsghdr) <= (size_t) length;) {
            const struct nlmsghdr *message = (const void *) (buffer + at);

            if (RTM_NEWROUTE != message->nlmsg_type || message->nlmsg_len < sizeof(*message)
                || message->nlmsg_len > (size_t) length - at) {
                return false;
            }
            if (leads_beyond_subnet(message, interface)) {
                return true;
            }
            at += NLMSG_ALIGN(message->nlmsg_len);
        }
    }
    return false;
}

bool tri_ip_has_gateway(const tri_ip_t *ip)
{
    const struct {
        struct nlmsghdr header;
        struct rtmsg route;
    } request = {{sizeof(request), RTM_GETROUTE, NLM_F_REQUEST | NLM_F_DUMP},
                 {.rtm_family = 4 == ip->version ? AF_INET : AF_INET6}};
    struct sockaddr_storage address;
    tri_interface_t interface;

    (void) tri_ip_to_socket(ip, 0, &address);
    if (!tri_interface_of((const struct sockaddr *) &address, &interface)) {
        return false;
    }
    const int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (netlink < 0) {
        return false;
    }
    const bool has_gateway = send(netlink, &request, sizeof(request), 0) > 0
                             && read_routes(netlink, if_nametoindex(interface.name));
    close(netlink);
    return has_gateway;
}
