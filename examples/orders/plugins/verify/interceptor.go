// An interceptor that lets an event through only if its Signature header is the payload's HMAC-SHA256, in hex.
package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"

	"sandpost"
)

func init() { sandpost.Intercept(sandpost.Interceptor{Enter: enter}) }

func enter(event *sandpost.Event) error {
	var config struct{ Key string }
	if err := sandpost.Config(&config); err != nil {
		return err
	}
	if config.Key == "" {
		return errors.New("config.key is empty, so anyone could sign")
	}
	mac := hmac.New(sha256.New, []byte(config.Key))
	mac.Write(event.Payload)
	claimed, err := hex.DecodeString(event.Headers.Get("Signature"))
	if err != nil || !hmac.Equal(claimed, mac.Sum(nil)) {
		return sandpost.Reject("the signature is missing or wrong")
	}
	return nil
}
