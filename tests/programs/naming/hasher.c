// hasher: has the kernel's wp512 module hash zeros, for four seconds of CPU time.
#include <linux/if_alg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

int main(void) {
    static char zeros[1 << 16];
    // The kernel takes a slow path to pin a page that was never written.
    memset(zeros, 0, sizeof zeros);
    struct sockaddr_alg address = {AF_ALG, "hash", .salg_name = "wp512"};
    int algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);
    bind(algorithm, (struct sockaddr *)&address, sizeof address);
    int hash = accept(algorithm, 0, 0);
    while (clock() < 4 * CLOCKS_PER_SEC)
        if (write(hash, zeros, sizeof zeros) < 0) {
            perror("wp512");
            return 1;
        }
    return 0;
}
