package main

/*
#cgo CFLAGS: -O1 -fno-omit-frame-pointer
void calledBack(void);

static __attribute__((noinline)) void spin_in_c(void) {
	for (volatile int i = 0; i < 20000000; i++) {}
}

static __attribute__((noinline)) void enter_c(void) {
	spin_in_c();
	calledBack();
}
*/
import "C"

func callC() {
	C.enter_c()
}

//export calledBack
func calledBack() {
	report()
}

// First, because the frame pointers that C has saved go stale once the goroutine's stack has moved.
func init() {
	phases = append([]func(){callC}, phases...)
}
