package sandpost

// The results of capabilities.wit, laid out as the component ABI has them.

import "unsafe"

// A wireResult holds a T or, in the same place, a wireError. T must be aligned to at least 4, as that is.
type wireResult[T any] struct {
	failed bool
	value  T
	_      wireError // Room for an error that is larger than T.
}

type wireError struct {
	kind    uint8
	message span
}

type wireNothing uint32

type wireEntry struct {
	some     bool
	_        uint32
	value    span
	revision uint64
}

type wireResponse struct{ headers, payload span }

type wireHTTPResponse struct {
	status        uint16
	headers, body span
}

var errorKinds = [...]ErrorKind{Denied, Invalid, Unavailable, Timeout}

func (r *wireResult[T]) open() (value T, err error) {
	if !r.failed {
		return r.value, nil
	}
	refusal := (*wireError)(unsafe.Pointer(&r.value))
	return value, &CallError{errorKinds[refusal.kind], copyString(refusal.message)}
}
