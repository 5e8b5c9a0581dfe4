// Spins in anonymous memory with a frame pointer that leads nowhere, as a JIT's code may.
#include <string.h>
#include <sys/mman.h>

int main(void) {
    // push rbp; mov ebp, 1; mov ecx, 1 << 28; 1: dec ecx; jnz 1b; pop rbp; ret
    static const char code[] = "\x55\xbd\1\0\0\0\xb9\0\0\0\x10\xff\xc9\x75\xfc\x5d\xc3";
    void *memory = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return 1;
    ((void (*)(void))memcpy(memory, code, sizeof code))();
    return 0;
}
