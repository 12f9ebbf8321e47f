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
    bool has_name;
} Draft;

// A file with no name leaves nothing behind, however the process ends. Not every file system has them.
static bool open_draft(Draft *draft) {
    char folder[PATH_MAX];
    const char *parent = dirname(memcpy(folder, draft->final, sizeof folder));
    snprintf(draft->temporary, sizeof draft->temporary, "%s/.irc-%ld.tmp", parent, (long)getpid());
    draft->descriptor = access("/proc/self/fd", X_OK) ? -1 : open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (draft->descriptor < 0) {
        draft->descriptor = open(draft->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
        draft->has_name = draft->descriptor >= 0;
    }
    return draft->descriptor >= 0;
}

static bool name_draft(Draft *draft) {
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", draft->descriptor);
    draft->has_name = draft->has_name || linkat(AT_FDCWD, self, AT_FDCWD, draft->temporary, AT_SYMLINK_FOLLOW) == 0;
    return draft->has_name;
}

// These leave the cause of a failure in errno.
static bool write_and_close(FILE *file, Draft *draft, FileWriter *write, void *context) {
    errno = 0;
    bool ok = write(file, context) && fflush(file) == 0 && !ferror(file) && (!draft || name_draft(draft));
    int cause = errno;
    bool closed = fclose(file) == 0;
    errno = ok ? errno : cause ? cause : EIO;
    return ok && closed;
}

static bool write_draft(Draft *draft, const struct stat *old, FileWriter *write, void *context) {
    if (!open_draft(draft))
        return false;
    if (old)
        fchmod(draft->descriptor, old->st_mode & 0777);
    FILE *file = fdopen(draft->descriptor, "wb");
    bool ok = file && write_and_close(file, draft, write, context) && rename(draft->temporary, draft->final) == 0;
    int cause = errno;
    if (!file)
        close(draft->descriptor);
    if (!ok && draft->has_name)
        unlink(draft->temporary);
    errno = cause;
    return ok;
}

bool write_whole_file(const char *path, FileWriter *write, void *context) {
    struct stat old;
    bool exists = stat(path, &old) == 0, ok;
    Draft draft = {0};
    if (exists && !S_ISREG(old.st_mode)) {
        FILE *file = fopen(path, "wb");
        ok = file && write_and_close(file, NULL, write, context);
    } else if (strlen(path) >= sizeof draft.final) {
        ok = !(errno = ENAMETOOLONG);
    } else {
        if (!exists || !realpath(path, draft.final)) // a link keeps pointing at its file
            memcpy(draft.final, path, strlen(path) + 1);
        // An interrupt waits until the temporary name is gone.
        sigset_t held, before;
        sigemptyset(&held);
        sigaddset(&held, SIGINT);
        sigaddset(&held, SIGTERM);
        sigprocmask(SIG_BLOCK, &held, &before);
        ok = write_draft(&draft, exists ? &old : NULL, write, context);
        sigprocmask(SIG_SETMASK, &before, NULL);
    }
    return ok || complain(path, "cannot write it: %s", strerror(errno));
}

bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && S_ISREG(first.st_mode) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}
