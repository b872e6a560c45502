/* Plays a shell with job control: runs itself under `verbsim run` on a new terminal, types
 * Ctrl-C, Ctrl-Z and a line, and checks that the job behaves as it would without verbsim. */
#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t interrupts;

static void count(int signal) {
    (void)signal;
    interrupts++;
}

static int job(void) {
    char line[16];
    signal(SIGINT, count);
    assert(isatty(0) && isatty(1) && tcgetpgrp(0) == getpgrp());
    puts("ready");
    while (!interrupts)
        usleep(1000);
    puts("interrupted");
    assert(fgets(line, sizeof line, stdin) && !strcmp(line, "go on\n"));
    return 40 + interrupts;
}

static void expect(FILE *screen, const char *text) {
    char line[256];
    do
        assert(fgets(line, sizeof line, screen));
    while (!strstr(line, text));
}

static int shell(char *self) {
    int status, master = posix_openpt(O_RDWR | O_NOCTTY);
    assert(setsid() > 0 && !grantpt(master) && !unlockpt(master));
    int terminal = open(ptsname(master), O_RDWR);
    pid_t run = fork();
    if (!run) {
        signal(SIGTTOU, SIG_IGN);
        assert(!setpgid(0, 0) && !tcsetpgrp(terminal, getpid()));
        signal(SIGTTOU, SIG_DFL);
        dup2(terminal, 0), dup2(terminal, 1), close(master);
        execlp("verbsim", "verbsim", "run", "--", self, "job", NULL);
        abort();
    }
    FILE *screen = fdopen(master, "r");
    expect(screen, "ready");
    assert(write(master, "\003", 1) == 1);
    expect(screen, "interrupted");
    assert(write(master, "\032", 1) == 1);
    assert(waitpid(run, &status, WUNTRACED) == run && WIFSTOPPED(status));
    assert(!kill(-run, SIGCONT) && write(master, "go on\n", 6) == 6);
    assert(waitpid(run, &status, WUNTRACED) == run && WIFEXITED(status));
    printf("interrupts: %d\n", WEXITSTATUS(status) - 40);
    return 0;
}

int main(int argc, char **argv) {
    int status;
    if (argc > 1)
        return job();
    /* A process group's leader cannot start a session. */
    if (!fork())
        return shell(argv[0]);
    wait(&status);
    return status != 0;
}
