// A library for `plugin_host`. Build it with -DWORK=NAME, to tell one copy from another.
#include "spin.h"

NAMED void WORK(void) { spin(30); }

void run(void) { WORK(); }
