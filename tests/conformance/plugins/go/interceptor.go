package main

import "sandpost"

func init() { sandpost.Intercept(sandpost.Interceptor{Enter: enter, Leave: leave}) }

func enter(event *sandpost.Event) error {
	switch event.Headers.Get("Gate") {
	case "done":
		return sandpost.Done(must(out("stopped")))
	case "reject":
		return sandpost.Reject("barred")
	case "crash":
		explode()
	}
	event.Headers.Set("X-Seen", "yes")
	event.Payload = append([]byte(">"), event.Payload...)
	return nil
}

func leave(event *sandpost.Event, messages []sandpost.Message, err error) ([]sandpost.Message, error) {
	if err != nil && event.Headers.Get("Gate") == "recover" {
		return out("%v", err)
	}
	for i := range messages {
		messages[i].Headers.Set("X-Left", event.Headers.Get("X-Seen"))
	}
	return messages, err
}
