package sandpost

// The real host: the functions of capabilities.wit.

//go:wasmimport sandpost:plugin/log@0.1.0 log
func importLog(level, message, messageLength uint32)

//go:wasmimport sandpost:plugin/log@0.1.0 explain-trap
func importExplainTrap(reason, reasonLength uint32)

//go:wasmimport sandpost:plugin/config@0.1.0 get
func importConfig(result uint32)

//go:wasmimport sandpost:plugin/state@0.1.0 get
func importGet(bucket, bucketLength, key, keyLength, result uint32)

//go:wasmimport sandpost:plugin/state@0.1.0 set
func importSet(bucket, bucketLength, key, keyLength, value, valueLength, result uint32)

//go:wasmimport sandpost:plugin/state@0.1.0 delete
func importDelete(bucket, bucketLength, key, keyLength, result uint32)

//go:wasmimport sandpost:plugin/state@0.1.0 list-keys
func importListKeys(bucket, bucketLength, prefix, prefixLength, result uint32)

//go:wasmimport sandpost:plugin/state@0.1.0 increment
func importIncrement(bucket, bucketLength, key, keyLength uint32, by int64, result uint32)

//go:wasmimport sandpost:plugin/state@0.1.0 compare-and-set
func importCompareAndSet(
	bucket, bucketLength, key, keyLength, value, valueLength, hasRevision uint32, revision uint64, result uint32,
)

//go:wasmimport sandpost:plugin/request@0.1.0 send
func importRequest(
	subject, subjectLength, headers, headerCount, payload, payloadLength, hasTimeout uint32, timeoutMs uint64,
	result uint32,
)

//go:wasmimport sandpost:plugin/http@0.1.0 send
func importHTTP(
	method, methodLength, url, urlLength, headers, headerCount, body, bodyLength, hasTimeout uint32, timeoutMs uint64,
	result uint32,
)

type sandbox struct{}

func init() { installed = sandbox{} }

// endImport is deferred by each call, with the count of things lent before it.
func endImport(lentBefore int) {
	emptyInbox()
	reclaim(lentBefore)
}

func (sandbox) Config() []byte {
	defer endImport(len(lent))
	var table span
	importConfig(lendPointer(&table))
	return copyBytes(table)
}

func (sandbox) Log(level Level, message string) {
	defer endImport(len(lent))
	m := lendText(message)
	importLog(uint32(level), m.address, m.length)
}

func (sandbox) Get(bucket, key string) (*Entry, error) {
	defer endImport(len(lent))
	var r wireResult[wireEntry]
	b, k := lendText(bucket), lendText(key)
	importGet(b.address, b.length, k.address, k.length, lendPointer(&r))
	entry, err := r.open()
	if !entry.some {
		return nil, err
	}
	return &Entry{copyBytes(entry.value), entry.revision}, nil
}

func (sandbox) Set(bucket, key string, value []byte) (uint64, error) {
	defer endImport(len(lent))
	var r wireResult[uint64]
	b, k, v := lendText(bucket), lendText(key), lend(value)
	importSet(b.address, b.length, k.address, k.length, v.address, v.length, lendPointer(&r))
	return r.open()
}

func (sandbox) Delete(bucket, key string) error {
	defer endImport(len(lent))
	var r wireResult[wireNothing]
	b, k := lendText(bucket), lendText(key)
	importDelete(b.address, b.length, k.address, k.length, lendPointer(&r))
	_, err := r.open()
	return err
}

func (sandbox) ListKeys(bucket, prefix string) ([]string, error) {
	defer endImport(len(lent))
	var r wireResult[span]
	b, p := lendText(bucket), lendText(prefix)
	importListKeys(b.address, b.length, p.address, p.length, lendPointer(&r))
	keys, err := r.open()
	return copyEach(keys, copyString), err
}

func (sandbox) Increment(bucket, key string, by int64) (int64, error) {
	defer endImport(len(lent))
	var r wireResult[int64]
	b, k := lendText(bucket), lendText(key)
	importIncrement(b.address, b.length, k.address, k.length, by, lendPointer(&r))
	return r.open()
}

func (sandbox) CompareAndSet(bucket, key string, value []byte, revision uint64) (uint64, error) {
	defer endImport(len(lent))
	var r wireResult[wireOption]
	b, k, v, at := lendText(bucket), lendText(key), lend(value), option(revision)
	importCompareAndSet(b.address, b.length, k.address, k.length, v.address, v.length, at.tag(), at.value, lendPointer(&r))
	written, err := r.open()
	return written.orZero(), err
}

func (sandbox) SendRequest(request Request) (*Response, error) {
	defer endImport(len(lent))
	var r wireResult[wireResponse]
	s, h, p := lendText(request.Subject), lowerHeaders(request.Headers), lend(request.Payload)
	t := option(millis(request.Timeout))
	importRequest(s.address, s.length, h.address, h.length, p.address, p.length, t.tag(), t.value, lendPointer(&r))
	response, err := r.open()
	if err != nil {
		return nil, err
	}
	return &Response{liftHeaders(response.headers), copyBytes(response.payload)}, nil
}

func (sandbox) SendHTTP(request HTTPRequest) (*HTTPResponse, error) {
	defer endImport(len(lent))
	var r wireResult[wireHTTPResponse]
	m, u, h, b := lendText(request.Method), lendText(request.URL), lowerHeaders(request.Headers), lend(request.Body)
	t := option(millis(request.Timeout))
	importHTTP(
		m.address, m.length, u.address, u.length, h.address, h.length, b.address, b.length, t.tag(), t.value,
		lendPointer(&r),
	)
	response, err := r.open()
	if err != nil {
		return nil, err
	}
	return &HTTPResponse{int(response.status), liftHeaders(response.headers), copyBytes(response.body)}, nil
}
