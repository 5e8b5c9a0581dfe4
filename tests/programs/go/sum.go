// Nearly all the time is in checksum, which is too large to be inlined unless a profile shows that it is hot.
package main

var total uint32

func checksum(seed uint32) uint32 {
	for i := uint32(0); i < 1000; i++ {
		seed = seed*31 + i ^ seed>>3 + seed*seed ^ i<<5 + seed*7 ^ i*i + seed>>11 ^ seed<<9 + i*13
		seed = seed*37 + i ^ seed>>5 + seed*seed ^ i<<7 + seed*3 ^ i*i + seed>>13 ^ seed<<6 + i*17
	}
	return seed
}

func main() {
	for i := 0; i < 40000; i++ {
		total += checksum(total)
	}
}
