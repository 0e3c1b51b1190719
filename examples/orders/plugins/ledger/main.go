package main

// It never runs: the host calls the functions that were registered by init.
func main() {}
