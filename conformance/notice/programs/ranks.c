/* ranks DIRECTORY: when any rank has had a signal, all agree to stop, and each saves. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t asked;

static void ask(int number) { asked = number; }

static void mark(const char *directory, const char *what, int rank) {
    char path[4096];
    FILE *file;

    snprintf(path, sizeof path, "%s/mark.%s.%d", directory, what, rank);
    if (!(file = fopen(path, "w"))) MPI_Abort(MPI_COMM_WORLD, 2);
    fclose(file);
}

int main(int argc, char **argv) {
    int rank, mine, any = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    signal(SIGINT, ask);
    signal(SIGTERM, ask);
    MPI_Barrier(MPI_COMM_WORLD);
    mark(argv[1], "ready", rank);
    while (!any) {
        usleep(50000);
        mine = asked;
        MPI_Allreduce(&mine, &any, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    usleep(200000);
    mark(argv[1], "saved", rank);
    MPI_Finalize();
    return 1;
}
