package sandpost

import (
	"fmt"
	"time"
)

// A Request asks another NATS service, on a subject that `allow.request` grants.
type Request struct {
	Subject string
	Headers Headers
	Payload []byte
	Timeout time.Duration // Five seconds if 0.
}

// A Response is a service's answer.
type Response struct {
	Headers Headers
	Payload []byte
}

// Send waits for one reply. A service's own error is a response like any other: see [Response.Err].
func (r Request) Send() (*Response, error) { return host().SendRequest(r) }

// Err is not nil if the service answered with Nats-Service-Error.
func (r *Response) Err() error {
	if reason := r.Headers.Get("Nats-Service-Error"); reason != "" {
		return fmt.Errorf("the service failed: %s", reason)
	}
	return nil
}

// An HTTPRequest goes to an origin that `allow.http` grants.
type HTTPRequest struct {
	Method  string // GET if empty.
	URL     string
	Headers Headers
	Body    []byte
	Timeout time.Duration // For the whole exchange. Five seconds if 0.
}

// An HTTPResponse has its header names in lower case.
type HTTPResponse struct {
	Status  int
	Headers Headers
	Body    []byte
}

// Send returns a response for any status: see [HTTPResponse.Err]. A redirect is not followed.
func (r HTTPRequest) Send() (*HTTPResponse, error) {
	if r.Method == "" {
		r.Method = "GET"
	}
	return host().SendHTTP(r)
}

// Err is not nil unless the status is 2xx.
func (r *HTTPResponse) Err() error {
	if r.Status/100 != 2 {
		return fmt.Errorf("the server answered with HTTP status %d", r.Status)
	}
	return nil
}
