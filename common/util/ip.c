/* SPDX-License-Identifier: BSD-3-Clause */
#include "ip.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { IPV4_BYTES = 4, IPV6_BYTES = 16 };

static bool from_socket(const struct sockaddr *address, tri_ip_t *ip)
{
    *ip = (tri_ip_t){0};
    if (NULL != address && AF_INET == address->sa_family) {
        *ip = (tri_ip_t){.version = 4, .prefix = 8 * IPV4_BYTES};
        memcpy(ip->bytes, &((const struct sockaddr_in *) address)->sin_addr, IPV4_BYTES);
    } else if (NULL != address && AF_INET6 == address->sa_family) {
        *ip = (tri_ip_t){.version = 6, .prefix = 8 * IPV6_BYTES};
        memcpy(ip->bytes, &((const struct sockaddr_in6 *) address)->sin6_addr, IPV6_BYTES);
    }
    return 0 != ip->version;
}

static uint32_t link_speed(const char *name)
{
    char path[64];
    char line[32];
    uint64_t speed;

    /* An alias such as eth0:1 has its parent's speed. */
    snprintf(path, sizeof(path), "/sys/class/net/%.*s/speed", (int) strcspn(name, ":"), name);
    const bool known = tri_read_line(path, line, sizeof(line))
                       && tri_parse_number(tri_word_of(line), &speed) && speed < UINT32_MAX;
    return known ? (uint32_t) speed : 0;
}

static void describe(const struct ifaddrs *entry, tri_interface_t *interface)
{
    tri_ip_t mask;

    if (from_socket(entry->ifa_netmask, &mask)) {
        interface->ip.prefix = 0;
        for (size_t i = 0; i < sizeof(mask.bytes); i++) {
            interface->ip.prefix += (uint8_t) __builtin_popcount(mask.bytes[i]);
        }
    }
    snprintf(interface->name, sizeof(interface->name), "%s", entry->ifa_name);
    interface->bandwidth = link_speed(entry->ifa_name);
    interface->is_loopback = entry->ifa_flags & IFF_LOOPBACK;
    interface->has_carrier = entry->ifa_flags & IFF_RUNNING;
}

static bool identify(const struct sockaddr *address, tri_interface_t *interface)
{
    *interface = (tri_interface_t){.has_carrier = true};
    if (!from_socket(address, &interface->ip)) {
        return false;
    }
    interface->is_link_local = AF_INET6 == address->sa_family
                               && IN6_IS_ADDR_LINKLOCAL(
                                   &((const struct sockaddr_in6 *) address)->sin6_addr);
    return true;
}

bool tri_interface_of(const struct sockaddr *address, tri_interface_t *interface)
{
    struct ifaddrs *entries;

    if (!identify(address, interface)) {
        return false;
    }
    /* OPAL's own list leaves out loopback, and IPv6 in most builds. */
    if (0 == getifaddrs(&entries)) {
        for (const struct ifaddrs *entry = entries; NULL != entry; entry = entry->ifa_next) {
            tri_ip_t ip;
            if (from_socket(entry->ifa_addr, &ip) && tri_ip_equal(&ip, &interface->ip)) {
                describe(entry, interface);
                break;
            }
        }
        freeifaddrs(entries);
    }
    return true;
}

socklen_t tri_ip_to_socket(const tri_ip_t *ip, uint16_t port, struct sockaddr_storage *address)
{
    memset(address, 0, sizeof(*address));
    if (4 == ip->version) {
        struct sockaddr_in *in = (struct sockaddr_in *) address;
        in->sin_family = AF_INET;
        in->sin_port = htons(port);
        memcpy(&in->sin_addr, ip->bytes, IPV4_BYTES);
        return sizeof(*in);
    }
    struct sockaddr_in6 *in6 = (struct sockaddr_in6 *) address;
    in6->sin6_family = AF_INET6;
    in6->sin6_port = htons(port);
    memcpy(&in6->sin6_addr, ip->bytes, IPV6_BYTES);
    return sizeof(*in6);
}

bool tri_ip_equal(const tri_ip_t *a, const tri_ip_t *b)
{
    return a->version == b->version && 0 == memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

bool tri_ip_same_subnet(const tri_ip_t *a, const tri_ip_t *b)
{
    const size_t bits = tri_min(tri_max(a->prefix, b->prefix), 8 * sizeof(a->bytes));
    const size_t whole = bits / 8;

    return a->version == b->version && 0 == memcmp(a->bytes, b->bytes, whole)
           && (0 == bits % 8 || 0 == (a->bytes[whole] ^ b->bytes[whole]) >> (8 - bits % 8));
}

size_t tri_interfaces_list(tri_interface_t *interfaces, size_t limit)
{
    static const sa_family_t families[] = {AF_INET, AF_INET6};
    struct ifaddrs *entries;
    size_t count = 0;

    if (0 != getifaddrs(&entries)) {
        return 0;
    }
    for (size_t i = 0; i < tri_count_of(families); i++) {
        for (const struct ifaddrs *entry = entries; NULL != entry && count < limit;
             entry = entry->ifa_next) {
            if (NULL != entry->ifa_addr && families[i] == entry->ifa_addr->sa_family
                && (entry->ifa_flags & IFF_UP) && identify(entry->ifa_addr, &interfaces[count])) {
                describe(entry, &interfaces[count++]);
            }
        }
    }
    freeifaddrs(entries);
    return count;
}

bool tri_ip_parse(tri_word_t word, tri_ip_t *ip)
{
    char text[INET6_ADDRSTRLEN + 8];
    uint64_t prefix;

    snprintf(text, sizeof(text), "%.*s", (int) word.length, word.start);
    char *slash = strchr(text, '/');
    if (NULL != slash) {
        *slash = '\0';
    }
    *ip = (tri_ip_t){.version = NULL != strchr(text, ':') ? 6 : 4};
    const uint64_t bits = 4 == ip->version ? 8 * IPV4_BYTES : 8 * IPV6_BYTES;
    prefix = bits;
    if (1 != inet_pton(4 == ip->version ? AF_INET : AF_INET6, text, ip->bytes)
        || (NULL != slash && !tri_parse_number(tri_word_of(slash + 1), &prefix))) {
        return false;
    }
    ip->prefix = (uint8_t) prefix;
    return prefix <= bits;
}

void tri_ip_format(const tri_ip_t *ip, char *text, size_t size)
{
    if (0 == ip->version
        || NULL
               == inet_ntop(4 == ip->version ? AF_INET : AF_INET6, ip->bytes, text,
                            (socklen_t) size)) {
        snprintf(text, size, "no address");
    }
}

uint16_t tri_socket_port(int socket)
{
    struct sockaddr_in6 address = {0};
    socklen_t length = sizeof(address);

    _Static_assert(offsetof(struct sockaddr_in, sin_port)
                       == offsetof(struct sockaddr_in6, sin6_port),
                   "both families keep the port in one place");
    return 0 == getsockname(socket, (struct sockaddr *) &address, &length)
               ? ntohs(address.sin6_port)
               : 0;
}

static uint64_t hash_first_address(uint64_t seed)
{
    tri_interface_t interfaces[8];
    const size_t count = tri_interfaces_list(interfaces, tri_count_of(interfaces));

    for (size_t i = 0; i < count; i++) {
        if (!interfaces[i].is_loopback) {
            return tri_hash(seed, interfaces[i].ip.bytes, sizeof(interfaces[i].ip.bytes));
        }
    }
    return seed;
}

/* Containers on one host may each have a hostname, so it is the last choice. Virtual machines that
 * were restored from one snapshot have one boot id, and differ in their addresses. */
uint64_t tri_host_id(const char *hostname)
{
    char boot[64];
    struct stat network;
    const bool has_boot_id = tri_read_line("/proc/sys/kernel/random/boot_id", boot, sizeof(boot));
    const char *name = has_boot_id ? boot : hostname;
    uint64_t id = hash_first_address(tri_hash(TRI_HASH_SEED, name, strlen(name)));

    if (0 == stat("/proc/self/ns/net", &network)) {
        id = tri_hash(id, &network.st_ino, sizeof(network.st_ino));
    }
    return id;
}
