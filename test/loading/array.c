/* SPDX-License-Identifier: BSD-3-Clause */
/* A library whose array serves as a buffer, and goes away when the library is unloaded. */
__attribute__((visibility("default"))) char library_array[1024 * 1024];
