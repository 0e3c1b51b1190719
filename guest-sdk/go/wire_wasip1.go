package sandpost

// The types of plugin.wit, laid out as the component ABI has them.

import (
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"strings"
	"time"
	"unsafe"
)

type wireOption struct {
	some  bool
	value uint64
}

type wireHeader struct{ name, value span }

type wireEvent struct {
	id, subject, headers, payload span
	timestampMs                   uint64
	sequence                      wireOption
	attempt                       uint32
}

type wireMessage struct {
	reply                     bool
	subject, headers, payload span
	delayMs                   wireOption
}

// A wireOutcome is also a handler's result.
type wireOutcome struct {
	failed           bool
	_                uint32
	messagesOrReason span
	retry            uint8
	afterMs          uint64
}

const (
	retryBackoff = iota
	retryAfter
	retryNever
)

// option takes 0 for none.
func option(value uint64) wireOption { return wireOption{value != 0, value} }

func (o wireOption) orZero() uint64 {
	if o.some {
		return o.value
	}
	return 0
}

func (o wireOption) tag() uint32 {
	if o.some {
		return 1
	}
	return 0
}

// millis rounds up, because a delay promises "no sooner than".
func millis(d time.Duration) uint64 { return (uint64(max(d, 0)) + 999_999) / 1_000_000 }

func duration(ms uint64) time.Duration {
	return time.Duration(min(ms, math.MaxInt64/1_000_000)) * time.Millisecond
}

// lendText mends a string that is not UTF-8, on which the host would trap.
func lendText(text string) span { return lendString(strings.ToValidUTF8(text, "\uFFFD")) }

func liftHeaders(s span) Headers {
	return copyEach(s, func(h wireHeader) Header { return Header{copyString(h.name), copyString(h.value)} })
}

func lowerHeaders(headers Headers) span {
	return lendEach(headers, func(h Header) wireHeader { return wireHeader{lendText(h.Name), lendText(h.Value)} })
}

func liftEvent(e wireEvent) *Event {
	return &Event{
		copyString(e.id), copyString(e.subject), liftHeaders(e.headers), copyBytes(e.payload),
		time.UnixMilli(int64(e.timestampMs)), e.sequence.orZero(), int(e.attempt),
	}
}

func lowerEvent(e *Event) wireEvent {
	return wireEvent{
		lendText(e.ID), lendText(e.Subject), lowerHeaders(e.Headers), lend(e.Payload),
		uint64(e.Time.UnixMilli()), option(e.Sequence), uint32(e.Attempt),
	}
}

func liftMessage(m wireMessage) Message {
	message := Message{"", m.reply, liftHeaders(m.headers), copyBytes(m.payload), duration(m.delayMs.orZero())}
	if !m.reply {
		message.Subject = copyString(m.subject)
	}
	return message
}

func lowerMessage(m Message) wireMessage {
	return wireMessage{m.Reply, lendText(m.Subject), lowerHeaders(m.Headers), lend(m.Payload), option(millis(m.Delay))}
}

func liftOutcome(o wireOutcome) ([]Message, error) {
	if !o.failed {
		return copyEach(o.messagesOrReason, liftMessage), nil
	}
	failure := &Failure{Reason: copyString(o.messagesOrReason), Permanent: o.retry == retryNever}
	if o.retry == retryAfter {
		failure.After = max(duration(o.afterMs), 1)
	}
	return nil, failure
}

func lowerOutcome(messages []Message, err error) wireOutcome {
	if err == nil {
		return wireOutcome{messagesOrReason: lendEach(messages, lowerMessage)}
	}
	failure := AsFailure(err)
	outcome := wireOutcome{failed: true, messagesOrReason: lendText(failure.Reason), retry: retryBackoff}
	if failure.Permanent {
		outcome.retry = retryNever
	} else if failure.After > 0 {
		outcome.retry, outcome.afterMs = retryAfter, millis(failure.After)
	}
	return outcome
}

// returned holds an export's result, a verdict being the largest, until the host has read it.
var returned struct {
	stop bool
	body wireEvent
}

func returnOutcome(outcome wireOutcome) unsafe.Pointer {
	*(*wireOutcome)(unsafe.Pointer(&returned.body)) = outcome
	return unsafe.Pointer(&returned.body)
}

// beginCall follows the copying of an export's arguments.
func beginCall() {
	emptyInbox()
	reclaim(0)
}

// explainPanic is deferred by each export. Without it, a panic reaches the host as a bare exit.
func explainPanic() {
	if cause := recover(); cause != nil {
		reason := lendText(fmt.Sprintf("panic: %v\n%s", cause, debug.Stack()))
		importExplainTrap(reason.address, reason.length)
		os.Exit(2)
	}
}
