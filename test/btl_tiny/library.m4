dnl SPDX-License-Identifier: BSD-3-Clause

AC_DEFUN([TRI_CHECK_TINY], [
    tri_needs="libm was not found"
    AC_CHECK_LIB([m], [cos], [tri_found=yes tri_libs=-lm])
])
