/* SPDX-License-Identifier: BSD-3-Clause */
#include "child.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIGNAL_SECONDS = 2 };

static pid_t child_fork(void)
{
    const pid_t parent = getpid();

    fflush(NULL);
    const pid_t pid = fork();
    if (0 == pid
        && (0 != prctl(PR_SET_PDEATHSIG, SIGKILL) || parent != getppid()
            || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)) {
        _exit(EXIT_FAILURE);
    }
    /* A terminal's interrupt is the parent's to act on. */
    if (0 == pid) {
        (void) signal(SIGINT, SIG_IGN);
        (void) signal(SIGTERM, SIG_DFL);
    }
    return pid;
}

bool child_start(child_t *child)
{
    int ends[2];

    if (0 != socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
        return false;
    }
    child->pid = child_fork();
    child->channel = (channel_t){.socket = ends[0 == child->pid]};
    close(ends[0 != child->pid]);
    if (child->pid < 0) {
        close(child->channel.socket);
    }
    return child->pid >= 0;
}

static bool reap(const child_t *child, uint64_t deadline, int *status)
{
    const struct timespec pause = {.tv_nsec = TRI_NS_PER_MS};

    while (child->pid != waitpid(child->pid, status, WNOHANG)) {
        if (tri_now_ns() >= deadline) {
            return false;
        }
        nanosleep(&pause, NULL);
    }
    return true;
}

static void note_crash(verdict_t *verdict, int status)
{
    verdict_set(verdict, FAILED, "crashed with signal %d (%s) while %s", WTERMSIG(status),
                strsignal(WTERMSIG(status)), stage_names[verdict->stage]);
}

/* On the first signal libfabric removes its shared memory. One that is stuck in a driver outlives
 * even the second, and is left behind. */
void child_stop(child_t *child, verdict_t *verdict)
{
    int status = 0;

    kill(child->pid, SIGTERM);
    if (!reap(child, seconds_from_now(SIGNAL_SECONDS), &status)) {
        kill(child->pid, SIGKILL);
        (void) reap(child, seconds_from_now(SIGNAL_SECONDS), NULL);
    } else if (STOPPED == verdict->outcome && WIFSIGNALED(status) && SIGTERM != WTERMSIG(status)) {
        note_crash(verdict, status);
    }
    close(child->channel.socket);
}

void child_finish(child_t *child, uint64_t deadline, verdict_t *verdict)
{
    const char *stage = stage_names[verdict->stage];
    int status = 0;

    if (verdict->outcome > STOPPED) {
        child_stop(child, verdict);
        return;
    }
    if (!reap(child, deadline, &status)) {
        verdict_set(verdict, TIMED_OUT, "still %s at the time limit", stage);
        child_stop(child, verdict);
        return;
    }
    close(child->channel.socket);
    if (WIFSIGNALED(status)) {
        note_crash(verdict, status);
    } else if (0 != WEXITSTATUS(status) || STOPPED == verdict->outcome) {
        verdict_set(verdict, FAILED, "exited with status %d while %s", WEXITSTATUS(status), stage);
    }
}
