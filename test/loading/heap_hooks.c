/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether the core trusts the memory hooks with the heap. */
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../core/fixture.h"
#include "opal/mca/common/trident/btl/btl.h"

/* The patch only marks the code, and nothing calls sbrk while it is there. */
TEST(a_patch_on_sbrk_hides_the_heap_unless_ucx_relays_it)
{
    const size_t page = (size_t) sysconf(_SC_PAGESIZE);
    uint8_t *code = dlsym(RTLD_DEFAULT, "__sbrk");
    void *in_heap = sbrk(0);

    CHECK(NULL != code && tri_hooks_retain());
    CHECK(0 == mprotect(code - (uintptr_t) code % page, page, PROT_READ | PROT_WRITE | PROT_EXEC));
    *code ^= 1;
    const bool heap_is_watched = tri_hooks_watch((char *) in_heap - 1);
    *code ^= 1;
    CHECK_EQUAL(heap_is_watched, NULL != dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD));
    CHECK(tri_hooks_watch(&page));
    tri_hooks_release();
}
