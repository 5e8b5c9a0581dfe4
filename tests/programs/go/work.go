// Spends its time at known places: in inlined code, deep in a recursion, and on the system stack.
package main

var (
	total uint32
	kept  []*[64]*int
	// Other files add to it.
	phases = []func(){report, recurse, allocate, yield}
)

func mix(seed, value uint32) uint32 {
	return seed*seed*31 + value/(seed|1)
}

func round(seed, value uint32) uint32 {
	return mix(seed, value) ^ 5
}

//go:noinline
func checksum(seed uint32) uint32 {
	for i := uint32(0); i < 6000000; i++ {
		seed = round(seed, i)
	}
	return seed
}

//go:noinline
func report() {
	total += checksum(total)
}

//go:noinline
func descend(depth int) uint32 {
	var room [256]uint32
	if depth == 0 {
		return checksum(total)
	}
	room[total%256] = descend(depth - 1)
	return room[depth]
}

// Its stack is larger than any copy.
func recurse() {
	total += descend(90)
}

func allocate() {
	for i := 0; i < 60000; i++ {
		kept = append(kept[:len(kept)%9000], new([64]*int))
	}
}

func yield() {
	ball := make(chan int)
	go func() {
		for range ball {
		}
	}()
	for i := 0; i < 100000; i++ {
		ball <- i
	}
	close(ball)
}

func main() {
	for _, phase := range phases {
		phase()
	}
}
