// Its time is in two functions of many instructions, which follow a symbol that has no size.
static volatile unsigned total;

__asm__(".text\n.globl unsized\nunsized: nop\n");

static __attribute__((noinline)) void leaf(void) {
    for (int i = 0; i < 100; i++) total = total * 31 + total / 7 + i;
}

static __attribute__((noinline)) void middle(void) {
    for (int i = 0; i < 100; i++) total = total * 17 + total / 3 + i;
    leaf();
    leaf();
}

int main(void) {
    for (int i = 0; i < 100000; i++) middle();
}
