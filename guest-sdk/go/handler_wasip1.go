//go:build sandpost_handler

package sandpost

import "unsafe"

//go:wasmexport sandpost:plugin/handler@0.1.0#handle
func exportHandle(
	id, idLength, subject, subjectLength, headers, headerCount, payload, payloadLength uint32,
	timestampMs uint64, hasSequence uint32, sequence uint64, attempt uint32,
) unsafe.Pointer {
	defer explainPanic()
	event := liftEvent(wireEvent{
		span{id, idLength}, span{subject, subjectLength}, span{headers, headerCount}, span{payload, payloadLength},
		timestampMs, wireOption{hasSequence != 0, sequence}, attempt,
	})
	beginCall()
	if handler == nil {
		panic("there is no handler: call sandpost.Handle from an init function, since main never runs")
	}
	return returnOutcome(lowerOutcome(handler(event)))
}
