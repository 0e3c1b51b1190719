//go:build sandpost_interceptor

package sandpost

import (
	"errors"
	"unsafe"
)

//go:wasmexport sandpost:plugin/interceptor@0.1.0#enter
func exportEnter(
	id, idLength, subject, subjectLength, headers, headerCount, payload, payloadLength uint32,
	timestampMs uint64, hasSequence uint32, sequence uint64, attempt uint32,
) unsafe.Pointer {
	defer explainPanic()
	event := liftEvent(wireEvent{
		span{id, idLength}, span{subject, subjectLength}, span{headers, headerCount}, span{payload, payloadLength},
		timestampMs, wireOption{hasSequence != 0, sequence}, attempt,
	})
	beginCall()
	var err error
	if enter := registered().Enter; enter != nil {
		err = enter(event)
	}
	var done Done
	if returned.stop = err != nil; !returned.stop {
		returned.body = lowerEvent(event)
	} else if errors.As(err, &done) {
		returnOutcome(lowerOutcome(done, nil))
	} else {
		returnOutcome(lowerOutcome(nil, err))
	}
	return unsafe.Pointer(&returned)
}

// There are too many arguments to pass one by one.
type leaveArguments struct {
	event   wireEvent
	outcome wireOutcome
}

//go:wasmexport sandpost:plugin/interceptor@0.1.0#leave
func exportLeave(address unsafe.Pointer) unsafe.Pointer {
	defer explainPanic()
	arguments := (*leaveArguments)(address)
	event := liftEvent(arguments.event)
	messages, err := liftOutcome(arguments.outcome)
	beginCall()
	if leave := registered().Leave; leave != nil {
		messages, err = leave(event, messages, err)
	}
	return returnOutcome(lowerOutcome(messages, err))
}

func registered() *Interceptor {
	if interceptor == nil {
		panic("there is no interceptor: call sandpost.Intercept from an init function, since main never runs")
	}
	return interceptor
}
