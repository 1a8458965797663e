dnl SPDX-License-Identifier: BSD-3-Clause

dnl UCT's calls change their meaning between releases, which no probe shows.
AC_DEFUN([TRI_CHECK_UCX], [
    tri_needs="UCX 1.13 or later was not found (libucx-dev on Debian)"
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <uct/api/uct.h>
                                         #include <ucm/api/ucm.h>]],
                                       [[_Static_assert(UCT_API >= UCT_VERSION(1, 13), "too old");]])],
        [AC_CHECK_LIB([uct], [uct_query_components],
            [tri_found=yes tri_libs="-luct -lucs -lucm"], [], [-lucs -lucm])])
])
