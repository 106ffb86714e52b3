// loader NAME: loads a BPF program of that name, and runs it for most of its own CPU time.
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct bpf_insn code[] = {
        {BPF_ALU64 | BPF_MOV | BPF_K, .imm = 2000},
        {BPF_ALU64 | BPF_SUB | BPF_K, .imm = 1},
        {BPF_JMP | BPF_JNE | BPF_K, .off = -2},
        {BPF_JMP | BPF_EXIT},
    };
    static union bpf_attr load, run;
    static char packet[64];
    load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    load.insns = (unsigned long)code;
    load.insn_cnt = sizeof code / sizeof *code;
    load.license = (unsigned long)"Dual MIT/GPL";
    strncpy(load.prog_name, argv[argc - 1], sizeof load.prog_name - 1);
    run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    run.test.data_in = (unsigned long)packet;
    run.test.data_size_in = sizeof packet;
    run.test.repeat = 1000;
    // Under emulation, the verifier alone can take a second.
    clock_t end = 3 * (clock() + CLOCKS_PER_SEC / 2);
    while (clock() < end) {
        union bpf_attr once = run;
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &once, sizeof once) < 0) {
            perror("bpf");
            return 1;
        }
    }
    return 0;
}
