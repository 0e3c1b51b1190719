package main

import "sandpost"

func init() { sandpost.Handle(handle) }

func handle(event *sandpost.Event) ([]sandpost.Message, error) {
	var person struct{ Name string }
	if err := event.JSON(&person); err != nil {
		return nil, err
	}
	return sandpost.Post("{{name}}.out", map[string]string{"greeting": "Hello, " + person.Name + "!"})
}
