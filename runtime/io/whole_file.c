// Output files appear whole or not at all.
#include "runtime/io/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    char final[PATH_MAX], temporary[PATH_MAX + 32];
    int descriptor;
    bool is_open, has_name;
} Draft;

// A file with no name leaves nothing behind, however the process ends. Not every file system has them.
static bool open_draft(Draft *draft, int number) {
    char folder[PATH_MAX];
    const char *parent = dirname(memcpy(folder, draft->final, sizeof folder));
    snprintf(draft->temporary, sizeof draft->temporary, "%s/.irc-%ld-%d.tmp", parent, (long)getpid(), number);
    draft->descriptor = access("/proc/self/fd", X_OK) ? -1 : open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (draft->descriptor < 0) {
        draft->descriptor = open(draft->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
        draft->has_name = draft->descriptor >= 0;
    }
    return draft->is_open = draft->descriptor >= 0;
}

static bool name_draft(Draft *draft) {
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", draft->descriptor);
    draft->has_name = draft->has_name || linkat(AT_FDCWD, self, AT_FDCWD, draft->temporary, AT_SYMLINK_FOLLOW) == 0;
    return draft->has_name;
}

// These leave the cause of a failure in errno.
static bool write_and_close(FILE *file, const OutputFile *output) {
    if (!file)
        return false;
    errno = 0;
    bool ok = output->write(file, output->context) && fflush(file) == 0 && !ferror(file);
    int cause = errno;
    bool closed = fclose(file) == 0;
    errno = ok ? errno : cause ? cause : EIO;
    return ok && closed;
}

// An interrupt waits until the temporary names are gone.
static void hold_interrupts(void) {
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGINT);
    sigaddset(&held, SIGTERM);
    sigprocmask(SIG_BLOCK, &held, NULL);
}

static bool write_draft(Draft *draft, int number, const OutputFile *output) {
    struct stat old;
    bool exists = stat(output->path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return write_and_close(fopen(output->path, "wb"), output);
    if (strlen(output->path) >= sizeof draft->final)
        return !(errno = ENAMETOOLONG);
    if (!exists || !realpath(output->path, draft->final)) // a link keeps pointing at its file
        memcpy(draft->final, output->path, strlen(output->path) + 1);
    hold_interrupts();
    if (!open_draft(draft, number))
        return false;
    if (exists)
        fchmod(draft->descriptor, old.st_mode & 0777);
    int copy = dup(draft->descriptor); // a file with no name lasts only while it is open
    FILE *file = copy < 0 ? NULL : fdopen(copy, "wb");
    if (!file && copy >= 0)
        close(copy);
    return write_and_close(file, output);
}

static bool put_in_place(Draft *draft) { return !(draft->has_name = rename(draft->temporary, draft->final) != 0); }

bool write_whole_files(const OutputFile *files, int count) {
    enum { WRITING, NAMING, RENAMING };
    Draft drafts[MOST_FILES_TOGETHER] = {0};
    sigset_t before;
    sigprocmask(SIG_BLOCK, NULL, &before);
    bool ok = true;
    for (int phase = WRITING; phase <= RENAMING; phase++)
        for (int i = 0; ok && i < count; i++) {
            Draft *draft = &drafts[i];
            ok = (phase == WRITING ? write_draft(draft, i, &files[i])
                                   : !draft->is_open || (phase == NAMING ? name_draft : put_in_place)(draft)) ||
                 complain(files[i].path, "cannot write it: %s", strerror(errno));
        }
    for (int i = 0; i < count; i++) {
        if (drafts[i].is_open)
            close(drafts[i].descriptor);
        if (drafts[i].has_name)
            unlink(drafts[i].temporary);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return ok;
}

bool write_whole_file(const char *path, FileWriter *write, void *context) {
    return write_whole_files(&(OutputFile){path, write, context}, 1);
}

bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && S_ISREG(first.st_mode) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}
