// Package sandpost is for writing Sandpost event handlers and interceptors in Go.
//
// A plugin is a main package with a handler.go that calls [Handle] from its init function, or an interceptor.go that
// calls [Intercept].
package sandpost

// A Handler returns the messages to post. Nothing is posted if it returns an error, which is retried on the route's
// schedule unless it is or wraps a [Failure] or a [CallError] that says otherwise.
type Handler func(event *Event) ([]Message, error)

// An Interceptor wraps handler calls. Either function may be nil.
type Interceptor struct {
	// Enter may change the event. It stops the event by returning an error, or [Done] to succeed without the handler.
	Enter func(event *Event) error
	// Leave gets the event as Enter passed it on, and how the call ended. It may run in another instance than Enter
	// did, so carry state in Sandpost-Local-* headers.
	Leave func(event *Event, messages []Message, err error) ([]Message, error)
}

var (
	handler     Handler
	interceptor *Interceptor
)

// Handle makes h the plugin's handler.
func Handle(h Handler) { handler = h }

// Intercept makes i the plugin's interceptor.
func Intercept(i Interceptor) { interceptor = &i }

// Done, returned by Enter, succeeds with these messages and skips the handler and any later steps.
type Done []Message

func (Done) Error() string { return "only an interceptor's Enter may return Done" }
