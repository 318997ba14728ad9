/* The least that writing a job's logs can cost: files FOLDER COUNT BYTES appends BYTES to each of COUNT files,
   64,000 bytes to each in turn, as a reader of that many pipes would. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 4 || chdir(argv[1])) return 2;
    int count = atoi(argv[2]), *files = calloc(count, sizeof *files);
    static char block[64000];
    memset(block, 'x', sizeof block);
    for (int i = 0; i < count; i++) {
        char name[32];
        sprintf(name, "rank-%d.stdout.log", i);
        files[i] = open(name, O_WRONLY | O_CREAT | O_APPEND, 0666);
    }
    for (long left = atol(argv[3]); left > 0; left -= sizeof block) {
        long size = left < (long)sizeof block ? left : (long)sizeof block;
        for (int i = 0; i < count; i++)
            if (write(files[i], block, size) != size) return 1;
    }
    return 0;
}
