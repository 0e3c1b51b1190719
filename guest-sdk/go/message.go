package sandpost

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"
)

const byteOrderMark = "\ufeff"

// A Header's name is case-sensitive and may repeat.
type Header struct{ Name, Value string }

// Headers are kept in their order.
type Headers []Header

// Get returns the first value of the header with exactly this name, or "".
func (h Headers) Get(name string) string {
	for _, header := range h {
		if header.Name == name {
			return header.Value
		}
	}
	return ""
}

// Add adds a header, after any others of that name.
func (h *Headers) Add(name, value string) { *h = append(*h, Header{name, value}) }

// Set makes this the only header of that name.
func (h *Headers) Set(name, value string) {
	// A copy, since messages often share the headers of their event.
	*h = slices.DeleteFunc(slices.Clone(*h), func(header Header) bool { return header.Name == name })
	h.Add(name, value)
}

// An Event is one message taken from the bus.
type Event struct {
	ID       string // The same on every attempt, route and step.
	Subject  string
	Headers  Headers
	Payload  []byte
	Time     time.Time // When the stream stored it or, on a core route, the host received it.
	Sequence uint64    // Its place in the stream; 0 on a core route.
	Attempt  int       // 1 on the first try.
}

// JSON reads the payload into value. Returning its error rejects the event.
func (e *Event) JSON(value any) error {
	if err := json.Unmarshal(bytes.TrimPrefix(e.Payload, []byte(byteOrderMark)), value); err != nil {
		return Reject("the payload is not JSON that fits: %v", err)
	}
	return nil
}

// A Message is an event to post once the call has succeeded.
type Message struct {
	Subject string // One that the route's `emits` allows.
	Reply   bool   // It answers the request on a core route, and has no subject.
	Headers Headers
	Payload []byte
	Delay   time.Duration // Post it no sooner than this. The wait survives a restart.
}

// Encode returns a []byte or a string as it is, nil as nothing, and anything else as JSON.
func Encode(payload any) ([]byte, error) {
	switch payload := payload.(type) {
	case nil:
		return nil, nil
	case []byte:
		return payload, nil
	case string:
		return []byte(payload), nil
	}
	return json.Marshal(payload)
}

// Post is the result of a handler that posts one message, whose payload is written by [Encode].
func Post(subject string, payload any) ([]Message, error) {
	return only(Message{Subject: subject}, payload)
}

// Reply is the result of a handler that answers a request, with a payload written by [Encode].
func Reply(payload any) ([]Message, error) {
	return only(Message{Reply: true}, payload)
}

func only(message Message, payload any) (_ []Message, err error) {
	if message.Payload, err = Encode(payload); err != nil {
		return nil, err
	}
	return []Message{message}, nil
}
