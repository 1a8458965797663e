dnl SPDX-License-Identifier: BSD-3-Clause

AC_DEFUN([TRI_COMPONENT_PREFIX], [
    AC_ARG_WITH([component-prefix], [AS_HELP_STRING([--with-component-prefix=auto|none|STR],
        [put STR before each component's name; auto (the default) puts "tri" before a name that
         Open MPI has built in])], [], [with_component_prefix=auto])
    AS_CASE([$with_component_prefix],
        [no|none], [with_component_prefix=none],
        [yes|""|*@<:@!a-z0-9@:>@*|@<:@0-9@:>@*],
        [AC_MSG_ERROR([--with-component-prefix is "$with_component_prefix"; give auto, none, or lower-case letters and digits that start with a letter])])
])

dnl TRI_IS_BUILT_IN(name): a shell condition. With no plug-in directory to search, only built-in
dnl components are listed. A "tri" name is listed only if btl names it.
AC_DEFUN([TRI_IS_BUILT_IN],
    [OMPI_MCA_mca_base_component_path=/nonexistent OMPI_MCA_btl=$1 "$OMPI_INFO" --parsable 2>/dev/null |
        grep "^mca:btl:$1:" >/dev/null])

dnl TRI_COMPONENT_NAME(name): sets tri_name, and tri_note if the name cannot load.
AC_DEFUN([TRI_COMPONENT_NAME], [
    AS_IF([TRI_IS_BUILT_IN([$1])], [tri_built_in=yes], [tri_built_in=no])
    tri_note=
    AS_CASE([$with_component_prefix:$tri_built_in],
        [auto:yes], [tri_name=tri$1],
        [auto:no|none:no], [tri_name=$1],
        [none:yes], [tri_name=$1 tri_note=" (hidden by Open MPI's built-in $1 unless preloaded)"],
        [tri_name=${with_component_prefix}$1])
    AS_IF([test "$tri_found" = yes && test "$tri_name" != $1 && TRI_IS_BUILT_IN([$tri_name])],
        [AC_MSG_ERROR([this Open MPI has $tri_name built in, which would hide the plug-in. Update the Trident inside it with contrib/in-tree, or give another name with --with-component-prefix=STR])])
])

dnl TRI_CONFINE_LIBDIR(option)
dnl
dnl With -L the linker would take every library from that directory, and it may hold another Open
dnl MPI's libopen-pal, libpmix or libevent. So -L names a directory of links to the wanted ones.
AC_DEFUN([TRI_CONFINE_LIBDIR], [
    tri_links=$(pwd)/linked/$1
    rm -rf "$tri_links"
    AS_IF([test "$tri_found" = yes && test -n "$tri_libdir"], [
        AS_MKDIR_P(["$tri_links"])
        tri_libdir=$(cd "$tri_libdir" && pwd)
        tri_confined="-L$tri_links -Wl,-rpath,$tri_libdir"
        for tri_flag in $tri_libs; do
            AS_CASE([$tri_flag], [-l*], [tri_confined="$tri_confined $tri_flag"], [continue])
            for tri_file in "$tri_libdir/lib${tri_flag@%:@-l}".so "$tri_libdir/lib${tri_flag@%:@-l}".a; do
                AS_IF([test -f "$tri_file"], [ln -s "$tri_file" "$tri_links"])
            done
        done
        tri_libs=$tri_confined
    ])
])

dnl TRI_COMPONENT_RULES(name, NAME): the Automake rules for one transport, as quoted text.
m4_define([TRI_COMPONENT_RULES], [[
include btl_$1/sources.am
if BUILD_$2
pkglib_LTLIBRARIES += libtrident_$1.la
noinst_LTLIBRARIES += libbtl_$1.la
libbtl_$1_la_SOURCES = $($1_sources)
libbtl_$1_la_CPPFLAGS = $(AM_CPPFLAGS) $($2_CPPFLAGS) -DTRI_NAME=$($2_NAME)
libtrident_$1_la_SOURCES =
libtrident_$1_la_LDFLAGS = $(COMPONENT_LDFLAGS)
libtrident_$1_la_LIBADD = libbtl_$1.la libmca_common_trident.la $($2_LIBS) $(OPAL_LIBS) $(DL_LIBS)

noinst_LTLIBRARIES += loader_$1.la
loader_$1_la_SOURCES = common/btl/loader.c btl_$1/component.c btl_$1/params.c
loader_$1_la_CPPFLAGS = $(LOADER_CPPFLAGS) $($2_CPPFLAGS) -DTRI_NAME=$($2_NAME) -DTRI_PLAIN_NAME='"$1"'
loader_$1_la_LDFLAGS = $(LOADER_LDFLAGS)
loader_$1_la_LIBADD = $(DL_LIBS)

noinst_LTLIBRARIES += loader_tri$1.la
loader_tri$1_la_SOURCES = $(loader_$1_la_SOURCES)
loader_tri$1_la_CPPFLAGS = $(loader_$1_la_CPPFLAGS) -DTRI_SECOND_NAME=tri$1
loader_tri$1_la_LDFLAGS = $(LOADER_LDFLAGS)
loader_tri$1_la_LIBADD = $(DL_LIBS)
endif
]])

dnl TRI_ADAPTER_RULES(name, NAME): the same for its adapter in trident-matrix, which is optional.
m4_define([TRI_ADAPTER_RULES], [[
if BUILD_$2
pkglib_LTLIBRARIES += libtrident_matrix_$1.la
libtrident_matrix_$1_la_SOURCES = contrib/matrix/adapters/$1.c
libtrident_matrix_$1_la_CPPFLAGS = $(AM_CPPFLAGS) $($2_CPPFLAGS)
libtrident_matrix_$1_la_LDFLAGS = $(LIBRARY_LDFLAGS)
libtrident_matrix_$1_la_LIBADD = libmca_common_trident.la $($2_LIBS)
endif
]])

dnl TRI_COMPONENT(name, option, library, check)
dnl
dnl Adds the transport in btl_name, and --with-option[=DIR]. btl_name/library.m4 defines the check
dnl macro, which sets tri_found, tri_libs and tri_needs. Defines the conditional BUILD_NAME, and
dnl NAME_NAME, NAME_CPPFLAGS and NAME_LIBS. contrib/in-tree reads the calls too, so each is one line.
AC_DEFUN([TRI_COMPONENT], [
    m4_sinclude([btl_$1/library.m4])
    m4_ifndef([$4], [m4_fatal([btl_$1/library.m4 does not define $4])])
    m4_append([tri_transports], [[$1]], [,])
    m4_append([tri_rules], TRI_COMPONENT_RULES([$1], m4_toupper([$1])))
    m4_syscmd([test -f contrib/matrix/adapters/$1.c])
    m4_if(m4_sysval, [0],
        [m4_append([tri_rules], TRI_ADAPTER_RULES([$1], m4_toupper([$1])))])

    AC_ARG_WITH([$2], [AS_HELP_STRING([--with-$2@<:@=DIR@:>@],
        [insist on btl_$1, with $3 installed in DIR (default: build it if $3 is found)])])
    TRI_FIND_LIBRARY([$2], [$4])
    AS_IF([test "$tri_found" = no && test -n "$with_$2" && test "$with_$2" != no],
        [AC_MSG_ERROR([--with-$2 was given, but $tri_needs])])
    TRI_CONFINE_LIBDIR([$2])

    TRI_COMPONENT_NAME([$1])
    AS_IF([test "$tri_found" = yes],
        [TRI_COMPONENTS="${TRI_COMPONENTS:+$TRI_COMPONENTS }$1=$tri_name"
         tri_line="--mca btl self,tri$1"
         test "$tri_name" = tri$1 || tri_line="$tri_line, or $tri_name$tri_note"],
        [tri_line="not built: $tri_needs"])
    tri_summary="$tri_summary$(printf '\n  %-11s %s' btl_$1 "$tri_line")"
    AM_CONDITIONAL(m4_toupper([BUILD_$1]), [test "$tri_found" = yes])
    AC_SUBST(m4_toupper([$1_NAME]), [$tri_name])
    AC_SUBST(m4_toupper([$1_CPPFLAGS]), [$tri_cppflags])
    AC_SUBST(m4_toupper([$1_LIBS]), [$tri_libs])
    AC_SUBST([TRI_TRANSPORT_CPPFLAGS], ["$TRI_TRANSPORT_CPPFLAGS $tri_cppflags"])
])

dnl Automake has no loops, so this writes config/transports.am while Autoconf runs. It leaves an
dnl unchanged file alone, or else make would run Automake again.
AC_DEFUN([TRI_FINISH_COMPONENTS], [
    m4_syscmd([cat >config/transports.new <<'END_OF_RULES'
## Autoconf wrote this from config/tri_component.m4. Do not edit it.
]m4_defn([tri_rules])[END_OF_RULES
        cmp -s config/transports.new config/transports.am || cp config/transports.new config/transports.am
        rm config/transports.new])
    AC_SUBST([TRI_TRANSPORT_COUNT], m4_count(tri_transports))
    AC_SUBST([TRI_TRANSPORT_NAMES], ['"m4_join([", "], tri_transports)"'])
    AC_SUBST([TRI_TRANSPORT_LIST], ['m4_join([, ], tri_transports)'])
    AC_SUBST([TRI_COMPONENTS])
    AS_IF([test -z "$TRI_COMPONENTS"], [AC_MSG_ERROR([no component can be built:$tri_summary])])
])

AC_DEFUN([TRI_SUMMARY], [
    cat <<EOF

Trident $PACKAGE_VERSION for Open MPI $OMPI_VERSION ($MPICC)$tri_summary

After "make install": . $prefix/share/trident/env.sh
EOF
])
