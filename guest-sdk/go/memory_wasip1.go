package sandpost

// Memory that crosses the component ABI.
//
// The host asks for room at moments when no import may be called. Allocating on Go's heap can start the collector,
// which reads the clock, so the host gets room off the heap, and whatever it writes there is copied out at once.

import "unsafe"

//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

const pageSize = 64 << 10

var inbox struct {
	base       unsafe.Pointer
	used, size uintptr
}

//go:wasmexport cabi_realloc
//go:nosplit
func allocate(_ unsafe.Pointer, _, _, size uint32) unsafe.Pointer {
	// Both sides speak UTF-8, so the host never resizes, and no type is aligned to more than 8.
	needed := uintptr(size+7) &^ 7
	if inbox.base == nil || needed > inbox.size-inbox.used {
		// The old block may be in use and cannot be given back, but doubling bounds the waste.
		inbox.size = max(2*inbox.size, (needed+2*pageSize-1)&^(pageSize-1))
		inbox.base, inbox.used = sbrk(inbox.size), 0
	}
	inbox.used += needed
	return unsafe.Add(inbox.base, inbox.used-needed)
}

// The WASI adapter asks for its stack and its state, while Go is still starting, and keeps them.
//
//go:wasmexport cabi_realloc_adapter
//go:nosplit
func allocateForever(_ unsafe.Pointer, _, _, size uint32) unsafe.Pointer {
	return sbrk(uintptr(size))
}

// emptyInbox is called once all that the host wrote has been copied.
func emptyInbox() { inbox.used = 0 }

// A span is a list or a string as the host sees it. The collector does not know it for a pointer.
type span struct{ address, length uint32 }

// lent keeps alive, and off the movable stack, whatever the host has been told the address of.
var lent []unsafe.Pointer

// reclaim lets go of all but the first `keep` things that were lent.
func reclaim(keep int) {
	clear(lent[keep:])
	lent = lent[:keep]
}

func lendPointer[T any](value *T) uint32 {
	lent = append(lent, unsafe.Pointer(value))
	return uint32(uintptr(unsafe.Pointer(value)))
}

func lend[T any](items []T) span {
	if len(items) == 0 {
		return span{}
	}
	return span{lendPointer(&items[0]), uint32(len(items))}
}

func lendString(text string) span { return lend(unsafe.Slice(unsafe.StringData(text), len(text))) }

func lendEach[T, W any](items []T, lower func(T) W) span {
	lowered := make([]W, len(items))
	for i, item := range items {
		lowered[i] = lower(item)
	}
	return lend(lowered)
}

// view is valid until the inbox is emptied.
func view[T any](s span) []T { return unsafe.Slice((*T)(unsafe.Add(nil, s.address)), s.length) }

func copyBytes(s span) []byte { return append([]byte{}, view[byte](s)...) }

func copyString(s span) string { return string(view[byte](s)) }

func copyEach[W, T any](s span, lift func(W) T) []T {
	items := make([]T, s.length)
	for i, item := range view[W](s) {
		items[i] = lift(item)
	}
	return items
}
