// Package sandposttest is a fake host, so that plugins are tested with plain `go test`.
package sandposttest

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"sandpost"
)

// A Host's buckets start empty. Seed and inspect them through [sandpost.Bucket].
type Host struct {
	ConfigTable map[string]any
	OnRequest   func(sandpost.Request) (*sandpost.Response, error)
	OnHTTP      func(sandpost.HTTPRequest) (*sandpost.HTTPResponse, error)
	Logs        []string

	t       testing.TB
	buckets map[string]*bucket
}

type bucket struct {
	entries  map[string]*sandpost.Entry
	revision uint64 // Counts the bucket's writes, not a key's.
}

// NewHost makes a new fake the host until the test ends. There is one host at a time, so do not use t.Parallel.
func NewHost(t testing.TB) *Host {
	host := &Host{ConfigTable: map[string]any{}, t: t, buckets: map[string]*bucket{}}
	previous := sandpost.SetHost(host)
	t.Cleanup(func() { sandpost.SetHost(previous) })
	return host
}

// Event is a first attempt at an event, with the id event-1 and a payload written by [sandpost.Encode].
func Event(t testing.TB, subject string, payload any) *sandpost.Event {
	t.Helper()
	encoded, err := sandpost.Encode(payload)
	if err != nil {
		t.Fatal(err)
	}
	return &sandpost.Event{ID: "event-1", Subject: subject, Payload: encoded, Attempt: 1}
}

func (h *Host) Config() []byte {
	table, err := json.Marshal(h.ConfigTable)
	if err != nil {
		h.t.Fatal(err)
	}
	return table
}

func (h *Host) Log(_ sandpost.Level, message string) { h.Logs = append(h.Logs, message) }

func (h *Host) SendRequest(request sandpost.Request) (*sandpost.Response, error) {
	if h.OnRequest == nil {
		return nil, refuse(sandpost.Unavailable, "nobody answers: set OnRequest")
	}
	return h.OnRequest(request)
}

func (h *Host) SendHTTP(request sandpost.HTTPRequest) (*sandpost.HTTPResponse, error) {
	if h.OnHTTP == nil {
		return nil, refuse(sandpost.Unavailable, "nobody answers: set OnHTTP")
	}
	return h.OnHTTP(request)
}

var validKey = regexp.MustCompile(`^[\w/=-]+(\.[\w/=-]+)*$`)

func (h *Host) Get(name, key string) (*sandpost.Entry, error) {
	if !validKey.MatchString(key) {
		return nil, refuse(sandpost.Invalid, "%q is not a valid key: use letters, digits and `-/_=`, joined by dots", key)
	}
	return h.open(name).entries[key], nil
}

func (h *Host) Set(name, key string, value []byte) (uint64, error) {
	if err := h.Delete(name, key); err != nil {
		return 0, err
	}
	b := h.open(name)
	b.entries[key] = &sandpost.Entry{Value: slices.Clone(value), Revision: b.revision}
	return b.revision, nil
}

func (h *Host) Delete(name, key string) error {
	if _, err := h.Get(name, key); err != nil {
		return err
	}
	h.open(name).revision++
	delete(h.open(name).entries, key)
	return nil
}

func (h *Host) ListKeys(name, prefix string) ([]string, error) {
	keys := slices.Sorted(maps.Keys(h.open(name).entries))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) }), nil
}

func (h *Host) Increment(name, key string, by int64) (sum int64, err error) {
	if entry := h.open(name).entries[key]; entry != nil {
		if sum, err = strconv.ParseInt(string(entry.Value), 10, 64); err != nil {
			return 0, refuse(sandpost.Invalid, "`%s` is not a whole number", key)
		}
	}
	_, err = h.Set(name, key, strconv.AppendInt(nil, sum+by, 10))
	return sum + by, err
}

func (h *Host) CompareAndSet(name, key string, value []byte, revision uint64) (uint64, error) {
	entry, err := h.Get(name, key)
	if err != nil || entry == nil && revision != 0 || entry != nil && entry.Revision != revision {
		return 0, err
	}
	return h.Set(name, key, value)
}

func (h *Host) open(name string) *bucket {
	if h.buckets[name] == nil {
		h.buckets[name] = &bucket{entries: map[string]*sandpost.Entry{}}
	}
	return h.buckets[name]
}

func refuse(kind sandpost.ErrorKind, format string, args ...any) error {
	return &sandpost.CallError{Kind: kind, Message: fmt.Sprintf(format, args...)}
}
