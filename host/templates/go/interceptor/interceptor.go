package main

import "sandpost"

func init() { sandpost.Intercept(sandpost.Interceptor{Enter: enter, Leave: leave}) }

func enter(event *sandpost.Event) error {
	if event.Headers.Get("Tenant") == "" {
		return sandpost.Reject("no Tenant header")
	}
	return nil
}

func leave(event *sandpost.Event, messages []sandpost.Message, err error) ([]sandpost.Message, error) {
	for i := range messages {
		messages[i].Headers.Set("Tenant", event.Headers.Get("Tenant"))
	}
	return messages, err
}
