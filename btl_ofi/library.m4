dnl SPDX-License-Identifier: BSD-3-Clause

dnl fi_open and the memory monitor are the newest things that btl_ofi uses.
AC_DEFUN([TRI_CHECK_OFI], [
    tri_needs="libfabric 1.13 or later was not found (libfabric-dev on Debian)"
    AC_CHECK_TYPE([struct fi_ops_mem_monitor],
        [AC_CHECK_LIB([fabric], [fi_open], [tri_found=yes tri_libs=-lfabric])], [],
        [#include <rdma/fabric.h>
         #include <rdma/fi_ext.h>])
])
