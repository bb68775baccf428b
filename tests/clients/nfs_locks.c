/* Preloaded, it makes flock as strict as NFSv4's: a file must be open for both reading and writing. */

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int flock(int fd, int operation) {
    struct stat file;
    if (fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR) {
        errno = EBADF;
        return -1;
    }
    return syscall(SYS_flock, fd, operation);
}
