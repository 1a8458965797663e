/* SPDX-License-Identifier: BSD-3-Clause */
#include "listeners.h"

#include <dlfcn.h>

#include "../support/check.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/common/trident/btl/btl.h"

enum { DESCRIPTORS_MAX = 1024 };

const tri_component_t *own_component(void)
{
    opal_list_t *modules = dlsym(RTLD_DEFAULT, "mca_btl_base_modules_initialized");
    const char *name = getenv("TEST_COMPONENT");
    mca_btl_base_selected_module_t *each;

    CHECK(NULL != modules && NULL != name);
    OPAL_LIST_FOREACH(each, modules, mca_btl_base_selected_module_t)
    {
        if (0 == strcmp(each->btl_module->btl_component->btl_version.mca_component_name, name)) {
            return tri_module_of(each->btl_module)->component;
        }
    }
    test_fail(__FILE__, __LINE__, "%s has no module", name);
}

static int option_of(int socket, int option)
{
    int value = 0;

    (void) getsockopt(socket, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)});
    return value;
}

static bool describe(int socket, listener_t *listener)
{
    const int domain = option_of(socket, SO_DOMAIN);

    if ((AF_INET != domain && AF_INET6 != domain) || !option_of(socket, SO_ACCEPTCONN)) {
        return false;
    }
    CHECK(0
          == getsockname(socket, &listener->address.any, &(socklen_t){sizeof(listener->address)}));
    if (AF_INET == domain && htonl(INADDR_ANY) == listener->address.in.sin_addr.s_addr) {
        listener->address.in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    }
    if (AF_INET6 == domain && IN6_IS_ADDR_UNSPECIFIED(&listener->address.in6.sin6_addr)) {
        listener->address.in = (struct sockaddr_in){
            AF_INET, listener->address.in6.sin6_port, {htonl(INADDR_LOOPBACK)}};
    }
    listener->kind = socket == own_component()->oob->service->listener.descriptor ? CONTROL
                                                                                  : LIBRARY;
    return 0 != listener->address.in.sin_port;
}

/* The kernel holds this socket for us. */
static bool describe_iwarp(const tri_module_t *module, listener_t *listener)
{
    tri_ib_address_t address;

    if (0 != strcmp(module->caps.protocol, "iWARP") || 4 != module->caps.ip.version) {
        return false;
    }
    memcpy(&address, module->context->worker->address, sizeof(address));
    *listener = (listener_t){IWARP, .address.in = {AF_INET, htons(address.rdmacm_port)}};
    memcpy(&listener->address.in.sin_addr, address.ip.bytes, sizeof(struct in_addr));
    return true;
}

size_t list_own_listeners(listener_t listeners[LISTENERS_MAX])
{
    size_t count = describe_iwarp(own_component()->modules[0], &listeners[0]);

    for (int descriptor = 0; descriptor < DESCRIPTORS_MAX; descriptor++) {
        CHECK(count < LISTENERS_MAX);
        count += describe(descriptor, &listeners[count]);
    }
    return count;
}
