package main

import (
	"errors"
	"fmt"
	"math/rand"
	"slices"
	"strings"
	"time"

	"sandpost"
)

func init() { sandpost.Handle(handle) }

func main() {}

const notes = sandpost.Bucket("notes")

func out(format string, args ...any) ([]sandpost.Message, error) {
	return sandpost.Post("out.x", fmt.Sprintf(format, args...))
}

func explode() { panic("boom") }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func useState() ([]sandpost.Message, error) {
	key := "k." + sandpost.EscapeKey("é 1")
	absent := must(notes.Get(key)) == nil
	revision := must(notes.Set(key, "one"))
	stale := must(notes.CompareAndSet(key, "two", 0)) == 0
	written := must(notes.CompareAndSet(key, "three", revision))
	entry := must(notes.Get(key))
	must(notes.Increment("k.n", 5_000_000_000))
	total, keys := must(notes.Increment("k.n", -2)), must(notes.ListKeys("k."))
	if !absent || !stale || entry.Revision != written || notes.Delete(key) != nil {
		explode()
	}
	return out("%s %d %s %s", entry.Value, total, strings.Join(keys, ","), must(notes.ListKeys("k."))[0])
}

func sum(event *sandpost.Event) ([]sandpost.Message, error) {
	var order struct {
		Name    string
		Amounts []int
	}
	if err := event.JSON(&order); err != nil {
		return nil, err
	}
	total := 0
	for _, amount := range order.Amounts {
		total += amount
	}
	return sandpost.Post("out.x", map[string]any{"name": order.Name, "total": total})
}

func tag(value string) sandpost.Headers { return sandpost.Headers{{Name: "X-Tag", Value: value}} }

func handle(event *sandpost.Event) ([]sandpost.Message, error) {
	switch event.Subject[strings.LastIndex(event.Subject, ".")+1:] {
	case "echo":
		headers := slices.DeleteFunc(event.Headers, func(h sandpost.Header) bool { return !strings.HasPrefix(h.Name, "X-") })
		return []sandpost.Message{{Subject: "out.x", Headers: headers, Payload: event.Payload}}, nil
	case "text":
		return out("«%s»", event.Payload)
	case "json":
		return sum(event)
	case "facts":
		return out("%s %s %d %d %d", event.ID, event.Subject, event.Time.UnixMilli(), event.Sequence, event.Attempt)
	case "several":
		late := []sandpost.Message{{Subject: "out.x", Payload: []byte("late"), Delay: 300 * time.Millisecond}}
		return slices.Concat(late, must(out("first")), must(out("second"))), nil
	case "reply":
		return []sandpost.Message{{Reply: true, Headers: tag(event.Headers.Get("X-Tag")), Payload: event.Payload}}, nil
	case "stray":
		return sandpost.Post("elsewhere", nil)
	case "retry":
		return nil, errors.New("not yet")
	case "later":
		if event.Attempt < 4 {
			return nil, sandpost.RetryAfter(100*time.Millisecond, "not now")
		}
		return out("at last")
	case "reject":
		return nil, sandpost.Reject("never, señor")
	case "crash":
		explode()
	case "spin":
		for {
			rand.Int()
		}
	case "hog":
		return sandpost.Post("out.x", make([]byte, 512<<20))
	case "config":
		var config struct{ Greeting string }
		if err := sandpost.Config(&config); err != nil {
			return nil, err
		}
		return out("%s", config.Greeting)
	case "log":
		sandpost.Log(sandpost.Warn, "logged é")
		fmt.Println("printed é")
		return out("")
	case "state":
		return useState()
	case "request":
		request := sandpost.Request{Subject: "ask.reply", Headers: tag("t"), Payload: event.Payload, Timeout: time.Minute}
		answer := must(request.Send())
		return out("%s %s", answer.Headers.Get("X-Tag"), answer.Payload)
	case "http":
		url := string(event.Payload)
		request := sandpost.HTTPRequest{Method: "POST", URL: url, Headers: tag("t"), Body: []byte("é"), Timeout: time.Minute}
		response := must(request.Send())
		return out("%d %s %s", response.Status, response.Headers.Get("x-mock"), response.Body)
	case "denied":
		var refusal *sandpost.CallError
		if _, err := sandpost.Bucket("other").Get("k"); errors.As(err, &refusal) {
			return out("%s: %v", refusal.Kind, err)
		}
	case "invalid":
		return nil, notes.Delete("no spaces")
	case "random":
		return out("%d", rand.Int())
	case "clock":
		return out("%d", time.Now().UnixMilli())
	}
	return nil, nil
}
