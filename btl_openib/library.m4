dnl SPDX-License-Identifier: BSD-3-Clause

dnl ibv_is_fork_initialized is the newest call that btl_openib uses.
AC_DEFUN([TRI_CHECK_VERBS], [
    tri_needs="rdma-core 35 or later was not found (libibverbs-dev and librdmacm-dev on Debian)"
    AC_CHECK_HEADER([rdma/rdma_cma.h],
        [AC_CHECK_LIB([ibverbs], [ibv_is_fork_initialized],
            [AC_CHECK_LIB([rdmacm], [rdma_create_id],
                [tri_found=yes tri_libs="-lrdmacm -libverbs"], [], [-libverbs])])])
    AC_CHECK_MEMBER([struct ibv_port_attr.active_speed_ex],
        [tri_cppflags="$tri_cppflags -DTRI_IB_HAS_SPEED_EX"], [], [[#include <infiniband/verbs.h>]])
])
