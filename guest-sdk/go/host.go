package sandpost

import (
	"encoding/json"
	"fmt"
)

// A Host is what a plugin reaches the outside through: the sandbox, or the fake in package sandposttest.
type Host interface {
	Config() []byte
	Log(level Level, message string)
	Get(bucket, key string) (*Entry, error)
	Set(bucket, key string, value []byte) (uint64, error)
	Delete(bucket, key string) error
	ListKeys(bucket, prefix string) ([]string, error)
	Increment(bucket, key string, by int64) (int64, error)
	CompareAndSet(bucket, key string, value []byte, revision uint64) (uint64, error)
	SendRequest(request Request) (*Response, error)
	SendHTTP(request HTTPRequest) (*HTTPResponse, error)
}

var installed Host

// SetHost replaces the host, and returns the one before.
func SetHost(host Host) (previous Host) {
	previous, installed = installed, host
	return previous
}

func host() Host {
	if installed == nil {
		panic("there is no host: in a unit test, call sandposttest.NewHost(t)")
	}
	return installed
}

// Config reads the plugin's `config` table into value, as JSON. It never changes for an instance, so keep the result.
func Config(value any) error {
	if err := json.Unmarshal(host().Config(), value); err != nil {
		return fmt.Errorf("the config does not fit: %w", err)
	}
	return nil
}

// A Level is how much a line of the log matters.
type Level uint8

const (
	Debug Level = iota
	Info
	Warn
	Error
)

// Log writes to the host's log, which adds the plugin, the route and the event's id. Standard output goes there too.
func Log(level Level, format string, args ...any) { host().Log(level, fmt.Sprintf(format, args...)) }
