// Loads, runs and unloads each library in turn, and fails unless all were at one address.
// Usage: plugin_host LIBRARY...
#include <dlfcn.h>
#include <err.h>
#include <stddef.h>

int main(int argc, char **argv) {
  void (*previous)(void) = NULL;
  for (int index = 1; index < argc; index++) {
    void *library = dlopen(argv[index], RTLD_NOW);
    if (!library) errx(1, "%s", dlerror());
    void (*run)(void) = (void (*)(void))dlsym(library, "run");
    if (previous && run != previous) errx(1, "%s did not take the place of the last library", argv[index]);
    run();
    previous = run;
    dlclose(library);
  }
  return 0;
}
