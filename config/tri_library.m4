dnl SPDX-License-Identifier: BSD-3-Clause

dnl TRI_FIND_LIBRARY(option, check)
dnl
dnl Runs the check macro with the flags that --with-option and --with-option-libdir call for. Sets
dnl tri_found, tri_cppflags and tri_libs; and tri_needs, which says what is missing.
AC_DEFUN([TRI_FIND_LIBRARY], [
    tri_found=no tri_cppflags= tri_ldflags= tri_libs= tri_libdir=
    AS_CASE([$with_$1], [""|yes|no|/usr], [],
        [AS_IF([test ! -d "$with_$1/include"],
             [AC_MSG_ERROR([--with-$1 is "$with_$1", which has no include directory])])
         tri_cppflags="-isystem $with_$1/include"
         tri_libdir=$with_$1/lib
         AS_IF([test -d "$with_$1/lib64"], [tri_libdir=$with_$1/lib64])])
    AS_CASE([$with_$1_libdir], [/*], [tri_libdir=$with_$1_libdir])
    AS_IF([test -n "$tri_libdir"], [tri_ldflags="-L$tri_libdir -Wl,-rpath,$tri_libdir"])
    AS_IF([test "$with_$1" != no], [
        tri_saved_cppflags=$CPPFLAGS tri_saved_ldflags=$LDFLAGS
        CPPFLAGS="$CPPFLAGS $tri_cppflags" LDFLAGS="$LDFLAGS $tri_ldflags"
        $2
        CPPFLAGS=$tri_saved_cppflags LDFLAGS=$tri_saved_ldflags
    ], [tri_needs="--without-$1 was given"])
    tri_libs="$tri_ldflags $tri_libs"
])
