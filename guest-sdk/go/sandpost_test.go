package sandpost_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"sandpost"
	"sandpost/sandposttest"
)

func want(t *testing.T, expected string, got ...any) {
	t.Helper()
	if shown := fmt.Sprintf("%v", got); shown != expected {
		t.Errorf("got %s, want %s", shown, expected)
	}
}

func TestAWrappedFailureKeepsItsKindAndGainsItsContext(t *testing.T) {
	wrap := func(err error) sandpost.Failure { return sandpost.AsFailure(fmt.Errorf("pay: %w", err)) }
	want(t, "[{pay: no true 0s}]", wrap(sandpost.Reject("no")))
	want(t, "[{pay: busy false 1s}]", wrap(sandpost.RetryAfter(time.Second, "busy")))
	want(t, "[{pay: bad true 0s}]", wrap(&sandpost.CallError{Kind: sandpost.Invalid, Message: "bad"}))
	want(t, "[{pay: down false 0s}]", wrap(errors.New("down")))
}

func TestAPayloadThatDoesNotFitIsRejected(t *testing.T) {
	var number int
	want(t, "[true]", sandpost.AsFailure(sandposttest.Event(t, "a", `"text"`).JSON(&number)).Permanent)
}

func TestSettingAHeaderReplacesItsRepeatsInThatListAlone(t *testing.T) {
	original := sandpost.Headers{{Name: "k", Value: "1"}, {Name: "o", Value: "2"}, {Name: "k", Value: "3"}}
	shared := original
	shared.Set("k", "4")
	want(t, "[[{o 2} {k 4}] 1]", shared, original.Get("k"))
}

func TestTheFakeBucketsFollowTheRulesOfRealOnes(t *testing.T) {
	sandposttest.NewHost(t)
	const bucket = sandpost.Bucket("b")
	result := func(value any, err error) string { return fmt.Sprint(value, " ", err != nil) }
	want(t, "[1 false]", result(bucket.Set("a.x", map[string]int{"n": 1})))
	want(t, "[0 false]", result(bucket.CompareAndSet("a.x", "", 0)))
	want(t, "[2 false]", result(bucket.CompareAndSet("a.x", "text", 1)))
	want(t, "[5 false 6 false]", result(bucket.Increment("a.n", 5)), result(bucket.Increment("a.n", 1)))
	want(t, "[0 true <nil> true]", result(bucket.Increment("a.x", 1)), result(bucket.Get("a b")))
	want(t, "[<nil> [a.n] false]", bucket.Delete("a.x"), result(bucket.ListKeys("a.")))
}

func TestAnyTextCanBeEscapedIntoAKey(t *testing.T) {
	want(t, "[a=2E=C3=A9=3D/ =]", sandpost.EscapeKey("a.é=/"), sandpost.EscapeKey(""))
}
