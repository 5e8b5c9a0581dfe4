// Loads a BPF program named counting, creates the file /tmp/loaded, and runs the program until it is killed.
// It is only for the guest.
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
  struct bpf_insn code[] = {
      {.code = BPF_ALU64 | BPF_MOV | BPF_K},
      {.code = BPF_ALU64 | BPF_ADD | BPF_K, .imm = 1},
      {.code = BPF_JMP | BPF_JLT | BPF_K, .off = -2, .imm = 2000},
      {.code = BPF_JMP | BPF_EXIT},
  };
  static char packet[64];
  static union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 4, .prog_name = "counting"}, run;
  load.insns = (uintptr_t)code, load.license = (uintptr_t) "MIT";
  run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
  run.test.data_in = (uintptr_t)packet, run.test.data_size_in = sizeof packet, run.test.repeat = 1000;
  creat("/tmp/loaded", 0600);
  while (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run) == 0) continue;
  return 1;
}
