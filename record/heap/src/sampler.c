// Loaded into the programs of `perfpipe record --heap`. It stands in for malloc and its kin, and sends a few of the
// allocations to the recorder, each with its stack. It is C because every allocation reads thread-local storage, which
// stable Rust reaches only through a call.
//
// Allocations fall into classes by their caller, the depth of the stack and their size. The bytes of each class are
// cut into cells, and one random byte of each cell is sampled and stands for the cell. So estimates have no bias, a
// class with one call site is right to within a cell, and a small leak is not drowned by a large churn.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

// layout.rs explains these.
enum { SLOTS = 256, LARGEST_COPY = 56 << 10, HALTS = 4096, REGISTERS = 33 };
enum { PHASE_BITS = 2, WRITING = 1, READY = 2, ANSWERED = 3 };
enum kind { STARTED, STARTED_WITH_OWN_MALLOC, FORKED, ALLOCATED, ALLOCATED_UNTRACKED, FREED, ENDING };

struct slot {
  uint64_t sequence, life, time, address, size, weight, own_code[2], stack_end, registers[REGISTERS];
  uint32_t kind;
  int32_t pid;
  uint32_t waits, copied;
  char stack[LARGEST_COPY];
};

struct shared {
  _Atomic uint64_t token, next_sequence;
  _Atomic uint32_t bell, pulse, is_closed, recorder, coarseness, strangers;
  _Atomic uint8_t halts[HALTS];
  _Atomic uint32_t states[SLOTS];
  struct slot slots[SLOTS];
};
_Static_assert(sizeof(struct shared) == SHARED_SIZE, "layout.rs differs");

enum { CLASS_BITS = 7, BUCKETS = 1 << 17, BUCKET_SIZE = 16, PAGE = 4096 };
// At the finest: the least cell, and the size from which every allocation is sampled.
enum { LEAST_CELL = 256, LEAST_LARGE = 16 << 10, MOST_BYTES = 1 << 29 };
// So many naps of a millisecond without a sign of the recorder end the sampling.
enum { MOST_NAPS = 5000, SLOTS_PER_RING = 64 };

struct class {
  uint64_t bytes;
  // The cell's size, and its part after the sampled byte.
  int32_t cell, rest;
};

static __thread __attribute__((tls_model("initial-exec"))) struct {
  // For each class, the bytes before the next sampled one.
  int32_t left[1 << CLASS_BITS];
  struct class classes[1 << CLASS_BITS];
  uint64_t random, life;
  // The recorder has found that this much is the thread's own stack, and can be read.
  uintptr_t stack_start, stack_end;
  uint32_t tid;
  bool is_busy;
} thread;

// A fork wipes it.
static struct process {
  _Atomic uint64_t life;
  _Atomic int32_t pid;
} *process;

static struct shared *shared;
static _Atomic size_t large;
static uintptr_t operator_new;
// The sampled blocks that are live, and how many of them each bucket has.
static _Atomic uintptr_t (*buckets)[BUCKET_SIZE];
static _Atomic uint8_t marks[BUCKETS];

static struct {
  void *(*malloc)(size_t), *(*calloc)(size_t, size_t), *(*realloc)(void *, size_t);
  void *(*memalign)(size_t, size_t), *(*aligned_alloc)(size_t, size_t);
  int (*posix_memalign)(void **, size_t, size_t);
  void (*free)(void *);
} next;

// What dlsym allocates while it looks for the real functions.
static _Alignas(16) char early[4096];
static size_t early_used;

extern char __ehdr_start[] __attribute__((visibility("hidden"))), __etext[] __attribute__((visibility("hidden")));
extern void *dlsym(void *, const char *) __attribute__((weak));
extern int dladdr1(const void *, Dl_info *, void **, int) __attribute__((weak));
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *) __attribute__((weak));
extern int pthread_atfork(void (*)(void), void (*)(void), void (*)(void)) __attribute__((weak));
extern void *_Znwm(size_t) __attribute__((weak));
extern char *getenv(const char *);
extern unsigned long long strtoull(const char *, char **, int);
extern void *__libc_malloc(size_t) __attribute__((weak)), *__libc_calloc(size_t, size_t) __attribute__((weak));
extern void *__libc_realloc(void *, size_t) __attribute__((weak)), *__libc_memalign(size_t, size_t) __attribute__((weak));
extern void __libc_free(void *) __attribute__((weak));

static void stop(void) {
  shared = NULL;
  large = SIZE_MAX;
}

static void futex(_Atomic uint32_t *word, int operation, uint32_t value) {
  syscall(SYS_futex, word, operation, value, &(struct timespec){.tv_nsec = 1000000}, NULL, 0);
}

static void ring(struct shared *to) {
  to->bell++;
  futex(&to->bell, FUTEX_WAKE, 1);
}

// Waits a little for a word to change. Gives false once the recorder is gone.
static bool nap(struct shared *to, _Atomic uint32_t *word, uint32_t value, uint32_t *naps) {
  uint32_t pulse = to->pulse;
  ring(to);
  futex(word, FUTEX_WAIT, value);
  *naps = pulse == to->pulse && *word == value ? *naps + 1 : 0;
  bool has_died = *naps % 16 == 15 && syscall(SYS_kill, to->recorder, 0) != 0 && errno == ESRCH;
  if (has_died || *naps == MOST_NAPS) to->is_closed = 1;
  return !to->is_closed;
}

static struct slot *claim(struct shared *to, enum kind kind) {
  for (uint32_t tries = 1, naps = 0; !to->is_closed; tries++) {
    uint64_t sequence = to->next_sequence++;
    uint32_t state = 0;
    if (atomic_compare_exchange_strong(&to->states[sequence % SLOTS], &state, thread.tid << PHASE_BITS | WRITING)) {
      struct slot *slot = &to->slots[sequence % SLOTS];
      struct timespec now;
      clock_gettime(CLOCK_MONOTONIC, &now);
      slot->sequence = sequence, slot->kind = kind, slot->life = thread.life, slot->pid = process->pid;
      slot->time = (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec, slot->waits = slot->copied = 0;
      return slot;
    }
    if (tries % 4 == 0) nap(to, &to->states[sequence % SLOTS], state, &naps);
  }
  stop();
  return NULL;
}

// For a thread that waits, gives where the recorder says that its stack ends.
static uintptr_t send(struct shared *to, struct slot *slot) {
  _Atomic uint32_t *state = &to->states[slot - to->slots];
  uint32_t ready = thread.tid << PHASE_BITS | READY, naps = 0;
  bool waits = slot->waits, rings = slot->sequence % SLOTS_PER_RING == 0;
  *state = ready;
  if (!waits) {
    if (rings) ring(to);
    return 0;
  }
  while (*state == ready)
    if (!nap(to, state, ready, &naps)) return 0;
  uintptr_t end = slot->stack_end;
  *state = 0;
  return end;
}

static void tell(struct shared *to, enum kind kind, void *address) {
  struct slot *slot = claim(to, kind);
  if (!slot) return;
  slot->address = (uintptr_t)address, slot->waits = kind == ENDING;
  send(to, slot);
}

// Gives the shared memory once this process and this thread are known by their ids. `start` is for a new process.
static struct shared *enter(enum kind start) {
  struct shared *to = shared;
  if (!to || (thread.life && thread.life == process->life)) return to;
  char link[16] = {0};
  int32_t pid = syscall(SYS_getpid);
  uint64_t life = process->life, own = to->next_sequence++ + 1;
  // The recorder could take an id of another namespace for some other process's.
  if (!life && (syscall(SYS_readlinkat, AT_FDCWD, "/proc/self", link, sizeof link - 1) <= 0 || (int32_t)strtoull(link, NULL, 10) != pid)) {
    to->strangers++;
    stop();
    return NULL;
  }
  process->pid = pid;
  bool is_first = !life && atomic_compare_exchange_strong(&process->life, &life, own);
  thread.life = process->life, thread.tid = syscall(SYS_gettid), thread.random = own * 0x9e3779b97f4a7c15 ^ to->token;
  if (is_first) tell(to, start, NULL);
  return shared;
}

static void *map(size_t size, int flags, int descriptor) {
  void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, descriptor, 0);
  return start == MAP_FAILED ? NULL : start;
}

static int align_by_memalign(void **block, size_t alignment, size_t size) {
  return (*block = next.memalign(alignment, size)) ? 0 : ENOMEM;
}

// Before glibc 2.34, dlsym is there only in programs that link libdl.
static void find_next(void) {
  __typeof__(next) found = {__libc_malloc, __libc_calloc, __libc_realloc, __libc_memalign, __libc_memalign, align_by_memalign, __libc_free};
#define FIND(name) found.name = (dlsym ? dlsym(RTLD_NEXT, #name) : NULL) ?: (void *)found.name
  FIND(malloc), FIND(calloc), FIND(realloc), FIND(memalign), FIND(aligned_alloc), FIND(posix_memalign), FIND(free);
  next = found;
}

// Children with their parent's countdowns would all sample the same bytes, or all miss them.
static void forget_countdowns(void) {
  memset(thread.left, 0, sizeof thread.left);
  memset(thread.classes, 0, sizeof thread.classes);
}

// A program at a fixed address that takes the address of malloc has a stub for it, whose symbol is undefined.
static bool has_own_malloc(void) {
  char *first = dlsym ? dlsym(RTLD_DEFAULT, "malloc") : __ehdr_start;
  Dl_info place;
  void *symbol = NULL;
  if (first >= __ehdr_start && first < __etext) return false;
  if (!dladdr1 || !dladdr1(first, &place, &symbol, 1) || !symbol) return true;
  return (sizeof first == 8 ? ((Elf64_Sym *)symbol)->st_shndx : ((Elf32_Sym *)symbol)->st_shndx) != SHN_UNDEF;
}

// The variable holds the token, a colon, and a path.
static void attach(void) {
  char *path = getenv("PERFPIPE_HEAP");
  uint64_t token = path ? strtoull(path, &path, 16) : 0;
  int descriptor = token && *path ? syscall(SYS_openat, AT_FDCWD, path + 1, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;
  if (descriptor < 0) return;
  struct shared *to = lseek(descriptor, 0, SEEK_END) == sizeof *to ? map(sizeof *to, MAP_SHARED, descriptor) : NULL;
  syscall(SYS_close, descriptor);
  process = map(PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  buckets = map(BUCKETS * sizeof *buckets, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  if (!to || to->token != token || !process || !buckets || madvise(process, PAGE, MADV_WIPEONFORK) != 0) return;
  madvise(buckets, BUCKETS * sizeof *buckets, MADV_NOHUGEPAGE);
  enum kind kind = has_own_malloc() ? STARTED_WITH_OWN_MALLOC : STARTED;
  operator_new = (uintptr_t)_Znwm;
  if (__register_atfork) __register_atfork(NULL, NULL, forget_countdowns, NULL);
  else if (pthread_atfork) pthread_atfork(NULL, NULL, forget_countdowns);
  shared = to, large = LEAST_LARGE;
  enter(kind);
}

// The first allocation can come before it, but no second thread can.
__attribute__((constructor)) APART void start(void) {
  static bool has_started;
  if (has_started) return;
  int error = errno;
  has_started = thread.is_busy = true;
  stop();
  find_next();
  attach();
  thread.is_busy = false, errno = error;
}

__attribute__((destructor)) static void end(void) {
  if (thread.is_busy) return;
  thread.is_busy = true;
  struct shared *to = enter(FORKED);
  if (to) tell(to, ENDING, NULL);
  thread.is_busy = false;
}

INLINE size_t bucket_of(uintptr_t address) {
  return (address >> 4 ^ address >> 13 ^ address >> 22) % BUCKETS;
}

static bool replace(uintptr_t address, uintptr_t old, uintptr_t new) {
  for (size_t bucket = bucket_of(address), at = 0; at < BUCKET_SIZE; at++) {
    uintptr_t expected = old;
    if (buckets[bucket][at] == old && atomic_compare_exchange_strong(&buckets[bucket][at], &expected, new)) {
      marks[bucket] += new ? 1 : -1;
      return true;
    }
  }
  return false;
}

// It must be told before the block can be given out again.
APART void forget(void *block) {
  if (!replace((uintptr_t)block, (uintptr_t)block, 0) || thread.is_busy) return;
  int error = errno;
  thread.is_busy = true;
  struct shared *to = enter(FORKED);
  if (to) tell(to, FREED, block);
  thread.is_busy = false, errno = error;
}

INLINE void save_registers(uint64_t *to) {
#if defined(__x86_64__)
  __asm__ volatile("mov %%rbx, 8(%0); mov %%rbp, 48(%0); mov %%rsp, 56(%0); mov %%r12, 160(%0); mov %%r13, 168(%0);"
                   "mov %%r14, 176(%0); mov %%r15, 184(%0); lea 0(%%rip), %%rax; mov %%rax, 64(%0)"
                   : : "r"(to) : "rax", "memory");
#define STACK_POINTER 7
#elif defined(__aarch64__)
  __asm__ volatile("stp x19, x20, [%0, 152]; stp x21, x22, [%0, 168]; stp x23, x24, [%0, 184]; stp x25, x26, [%0, 200];"
                   "stp x27, x28, [%0, 216]; stp x29, x30, [%0, 232]; mov x9, sp; adr x10, .; stp x9, x10, [%0, 248]"
                   : : "r"(to) : "x9", "x10", "memory");
#define STACK_POINTER 31
#else
  to[0] = (uintptr_t)__builtin_frame_address(0);
#define STACK_POINTER 0
#endif
}

// A thread copies only what it knows to be its stack. Otherwise it waits while the recorder reads, which cannot fault.
APART void report(struct shared *to, void *block, size_t size, uint64_t weight) {
  struct slot *slot = claim(to, replace((uintptr_t)block, 0, (uintptr_t)block) ? ALLOCATED : ALLOCATED_UNTRACKED);
  if (!slot) return;
  slot->address = (uintptr_t)block, slot->size = size, slot->weight = weight;
  slot->own_code[0] = (uintptr_t)__ehdr_start, slot->own_code[1] = (uintptr_t)__etext;
  save_registers(slot->registers);
  uintptr_t top = slot->registers[STACK_POINTER];
  bool is_known = top >= thread.stack_start && top < thread.stack_end && thread.stack_end - top <= LARGEST_COPY;
  slot->waits = !is_known || to->halts[(uint32_t)slot->pid % HALTS];
  slot->copied = slot->waits ? PAGE - top % PAGE : thread.stack_end - top;
  memcpy(slot->stack, (void *)top, slot->copied);
  uintptr_t end = send(to, slot);
  if (end > top && !is_known) thread.stack_start = top - top % PAGE, thread.stack_end = end;
}

static int32_t scaled(struct shared *to, uint64_t bytes) {
  bytes = bytes * to->coarseness / 16;
  return bytes < LEAST_CELL ? LEAST_CELL : bytes < MOST_BYTES ? bytes : MOST_BYTES;
}

// Moves on to the cell whose byte is still to come, and gives the sizes of those whose bytes have been passed.
// Cells grow with the square root of their class's bytes, which shares the samples between large and small classes.
static uint64_t pass_cells(struct shared *to, int number) {
  struct class *class = &thread.classes[number];
  uint64_t weight = 0;
  while (thread.left[number] < 0) {
    weight += class->cell;
    class->cell = scaled(to, LEAST_CELL + ((uint64_t)4 << (63 - __builtin_clzll(class->bytes | 1)) / 2));
    thread.random = thread.random * 6364136223846793005 + 1442695040888963407;
    int32_t point = (thread.random >> 32) * class->cell >> 32;
    thread.left[number] += class->rest + point;
    class->rest = class->cell - point, class->bytes += class->cell;
  }
  return weight;
}

// A class of -1 is that of the large allocations, which stand for themselves.
APART void *sample(void *block, size_t size, int class) {
  int error = errno;
  bool was_busy = thread.is_busy;
  thread.is_busy = true;
  struct shared *to = was_busy ? NULL : enter(FORKED);
  if (to) {
    uint64_t weight = class < 0 ? size : pass_cells(to, class);
    large = scaled(to, LEAST_LARGE);
    if (block && weight) report(to, block, size, weight);
  } else if (class >= 0) {
    thread.left[class] = shared || was_busy ? 0 : MOST_BYTES;
  }
  thread.is_busy = was_busy, errno = error;
  return block;
}

enum { UNSAMPLED = -2, LONGEST_NEW = 64 };

// Before the start, everything is large.
INLINE int due_class(size_t size, void *caller) {
  if (RARELY(size >= atomic_load_explicit(&large, memory_order_relaxed))) return -1;
  // C++ calls from one place. That keeps its own caller in its second word, and a wrong guess only picks another class.
  if ((uintptr_t)caller - operator_new < LONGEST_NEW) caller = ((void **)__builtin_dwarf_cfa())[1];
  uint64_t key = (uintptr_t)caller + ((uintptr_t)__builtin_dwarf_cfa() << 16) + __builtin_clzll(size | 1);
  int class = key * 0x9e3779b97f4a7c15 >> (64 - CLASS_BITS);
  return RARELY((thread.left[class] = (uint32_t)thread.left[class] - (uint32_t)size) < 0) ? class : UNSAMPLED;
}

static void *allocate_early(size_t size) {
  if (size > sizeof early - early_used) return NULL;
  early_used += (size + 15) & ~15;
  return early + early_used - ((size + 15) & ~15);
}

INLINE bool is_early(void *block) {
  return RARELY((uintptr_t)block - (uintptr_t)early < sizeof early);
}

// Defines a function whose usual path is a jump to the real one, and needs no frame.
#define ALLOCATOR(name, parameters, arguments, bytes)                                   \
  APART void *name##_sampled(size_t first, size_t second, int class) {                  \
    (void)second;                                                                       \
    start();                                                                            \
    return next.name ? sample(next.name arguments, bytes, class) : allocate_early(bytes); \
  }                                                                                     \
  EXPORTED void *name parameters

ALLOCATOR(malloc, (size_t first), (first), first) {
  int class = due_class(first, __builtin_return_address(0));
  return class == UNSAMPLED && next.malloc ? next.malloc(first) : malloc_sampled(first, 0, class == UNSAMPLED ? -1 : class);
}

#define OF_TWO(name, bytes)                                                             \
  ALLOCATOR(name, (size_t first, size_t second), (first, second), bytes) {              \
    int class = due_class(bytes, __builtin_return_address(0));                          \
    return class == UNSAMPLED && next.name ? next.name(first, second) : name##_sampled(first, second, class == UNSAMPLED ? -1 : class); \
  }

OF_TWO(calloc, first * second)
OF_TWO(memalign, second)
OF_TWO(aligned_alloc, second)

EXPORTED int posix_memalign(void **block, size_t alignment, size_t size) {
  start();
  int class = due_class(size, __builtin_return_address(0)), error = next.posix_memalign(block, alignment, size);
  if (class != UNSAMPLED) sample(error ? NULL : *block, size, class);
  return error;
}

INLINE bool may_be_sampled(void *block) {
  return RARELY(atomic_load_explicit(&marks[bucket_of((uintptr_t)block)], memory_order_relaxed)) && block;
}

APART void free_with_care(void *block) {
  start();
  if (may_be_sampled(block)) forget(block);
  if (!is_early(block) && next.free) next.free(block);
}

EXPORTED void free(void *block) {
  may_be_sampled(block) || is_early(block) || RARELY(!next.free) ? free_with_care(block) : next.free(block);
}

// It counts as a free and an allocation of the whole new size.
EXPORTED void *realloc(void *old, size_t size) {
  if (RARELY(!next.realloc)) start();
  if (is_early(old) || RARELY(!next.realloc)) {
    void *block = malloc(size);
    size_t kept = old ? early + sizeof early - (char *)old : 0;
    return block && kept ? memcpy(block, old, size < kept ? size : kept) : block;
  }
  if (may_be_sampled(old)) forget(old);
  int class = due_class(size, __builtin_return_address(0));
  return class == UNSAMPLED ? next.realloc(old, size) : sample(next.realloc(old, size), size, class);
}

// A thread's storage is taken out of its stack, and sampling needs some more.
EXPORTED int pthread_attr_setstacksize(void *attributes, size_t size) {
  int (*set)(void *, size_t) = dlsym ? dlsym(RTLD_NEXT, "pthread_attr_setstacksize") : NULL;
  if (set) return set(attributes, size) ?: set(attributes, size + 4 * PAGE);
  if (size < (size_t)sysconf(_SC_THREAD_STACK_MIN)) return EINVAL;
  // Only a glibc before 2.34 lacks dlsym. It has the size after three ints, the guard's size and the address.
  struct { int settings[3]; size_t guard; void *address; size_t size; } *old = attributes;
  old->size = size + 4 * PAGE;
  return 0;
}
