package main

import (
	"testing"

	"sandpost/sandposttest"
)

func TestGreetsByName(t *testing.T) {
	messages, err := handle(sandposttest.Event(t, "{{name}}.in", `{"name": "Ada"}`))
	if err != nil || string(messages[0].Payload) != `{"greeting":"Hello, Ada!"}` {
		t.Errorf("got %v, %v", messages, err)
	}
}
