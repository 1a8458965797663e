/* SPDX-License-Identifier: BSD-3-Clause */
#include "window.h"

window_t window_open(window_kind_t kind, size_t size, bool intrinsic)
{
    window_t window = {.kind = kind, .starts = test_alloc((size_t) ranks * sizeof(MPI_Aint))};
    MPI_Aint start = 0;
    MPI_Info info;

    MPI_Info_create(&info);
    MPI_Info_set(info, "acc_single_intrinsic", intrinsic ? "true" : "false");
    window.memory = ALLOCATED != kind ? test_alloc(size) : NULL;
    if (CREATED == kind) {
        MPI_Win_create(window.memory, (MPI_Aint) size, 1, info, MPI_COMM_WORLD, &window.win);
    } else if (ALLOCATED == kind) {
        MPI_Win_allocate((MPI_Aint) size, 1, info, MPI_COMM_WORLD, &window.memory, &window.win);
        memset(window.memory, 0, size);
    } else {
        MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &window.win);
        MPI_Win_attach(window.win, window.memory, (MPI_Aint) size);
        MPI_Get_address(window.memory, &start);
    }
    MPI_Info_free(&info);
    MPI_Allgather(&start, 1, MPI_AINT, window.starts, 1, MPI_AINT, MPI_COMM_WORLD);
    return window;
}

void window_close(window_t *window)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (DYNAMIC == window->kind) {
        MPI_Win_detach(window->win, window->memory);
    }
    MPI_Win_free(&window->win);
    free(ALLOCATED != window->kind ? window->memory : NULL);
    free(window->starts);
}

void window_check_form(const char *operations)
{
    const char *component = getenv("TEST_COMPONENT");
    const char *device_does = getenv("TEST_DEVICE_DOES");
    char software[32];

    CHECK(NULL != component && NULL != device_does);
    snprintf(software, sizeof(software), "software_%s", operations);
    uint64_t totals[] = {counter_read_of(component, operations),
                         counter_read_of(component, software)};
    MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    if (0 == totals[0] || (totals[0] > totals[1]) != (NULL != strstr(device_does, operations))) {
        test_fail(__FILE__, __LINE__, "%llu %s, %llu in software, where the device does \"%s\"",
                  (unsigned long long) totals[0], operations, (unsigned long long) totals[1],
                  device_does);
    }
}
