package sandpost

import (
	"errors"
	"fmt"
	"time"
)

// A Failure says why an event failed, and what the host should do next.
type Failure struct {
	Reason    string        // Shown in the log and the failed queue, and to a requester.
	Permanent bool          // It goes straight to the failed queue.
	After     time.Duration // If positive, it is tried again no sooner than this, without using up an attempt.
}

func (f *Failure) Error() string { return f.Reason }

// Reject sends the event straight to the failed queue.
func Reject(format string, args ...any) error {
	return &Failure{Reason: fmt.Sprintf(format, args...), Permanent: true}
}

// RetryAfter tries again no sooner than delay, without using up an attempt.
func RetryAfter(delay time.Duration, format string, args ...any) error {
	return &Failure{Reason: fmt.Sprintf(format, args...), After: max(delay, 1)}
}

// AsFailure returns what the host is told when a plugin returns err.
func AsFailure(err error) Failure {
	var failure *Failure
	if errors.As(err, &failure) {
		return Failure{err.Error(), failure.Permanent, failure.After}
	}
	var call *CallError
	return Failure{Reason: err.Error(), Permanent: errors.As(err, &call) && call.Kind == Invalid}
}

// An ErrorKind says how a call to the outside failed.
type ErrorKind string

const (
	Denied      ErrorKind = "denied"      // The manifest does not grant it.
	Invalid     ErrorKind = "invalid"     // The arguments are wrong or past a limit. Returning it rejects the event.
	Unavailable ErrorKind = "unavailable" // Nobody is listening, or the connection failed.
	Timeout     ErrorKind = "timeout"     // No answer came in time. It may still have happened.
)

// A CallError is the error of a call to state, a service or a server.
type CallError struct {
	Kind    ErrorKind
	Message string
}

func (e *CallError) Error() string { return e.Message }
