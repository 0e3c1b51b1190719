package sandpost

import (
	"fmt"
	"strings"
)

// A Bucket is the name of a NATS KV bucket that `allow.state` grants. Values are written by [Encode].
//
// A write takes effect at once and is not undone if the event then fails, so a retry sees it.
type Bucket string

// An Entry is what a key holds.
type Entry struct {
	Value    []byte
	Revision uint64
}

// Get returns nil for a key that is not there.
func (b Bucket) Get(key string) (*Entry, error) { return host().Get(string(b), key) }

// Set returns the new revision.
func (b Bucket) Set(key string, value any) (uint64, error) {
	encoded, err := Encode(value)
	if err != nil {
		return 0, err
	}
	return host().Set(string(b), key, encoded)
}

// Delete succeeds whether the key is there or not.
func (b Bucket) Delete(key string) error { return host().Delete(string(b), key) }

// ListKeys returns the keys that start with prefix, sorted.
func (b Bucket) ListKeys(prefix string) ([]string, error) { return host().ListKeys(string(b), prefix) }

// Increment adds to a value stored as decimal text, atomically, and returns the sum. A missing key counts as 0.
func (b Bucket) Increment(key string, by int64) (int64, error) {
	return host().Increment(string(b), key, by)
}

// CompareAndSet writes only if the key is at revision or, with 0, is absent. It returns the new revision, or 0 if the
// key was otherwise.
func (b Bucket) CompareAndSet(key string, value any, revision uint64) (uint64, error) {
	encoded, err := Encode(value)
	if err != nil {
		return 0, err
	}
	return host().CompareAndSet(string(b), key, encoded, revision)
}

// EscapeKey makes any text one part of a key, which is letters, digits and -/_=. Different texts give different parts.
func EscapeKey(text string) string {
	if text == "" {
		return "="
	}
	var part strings.Builder
	for _, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '/' || c == '_' {
			part.WriteByte(c)
		} else {
			fmt.Fprintf(&part, "=%02X", c)
		}
	}
	return part.String()
}
