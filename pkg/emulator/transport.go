package emulator

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

const maxBodyBytes = 1 << 20

// response is an answer, apart from how it travels.
type response struct {
	status      int
	contentType string
	body        []byte
	metadata    bool
}

// lost is the answer that never comes.
var lost = response{}

func jsonResponse(status int, value any) response {
	body, err := json.Marshal(value)
	if err != nil {
		return hostFailure(err).response()
	}
	return response{status: status, contentType: "application/json; charset=UTF-8", body: body}
}

func (r response) setHeaders(h http.Header) {
	h["Content-Type"] = []string{r.contentType}
	h["Content-Length"] = []string{strconv.Itoa(len(r.body))}
	if r.metadata {
		h["Metadata-Flavor"] = []string{"Google"}
	}
}

// ServeHTTP serves the Compute API, Resource Manager's tag look-ups, and the
// metadata of a machine in the first zone.
func (e *Emulator) ServeHTTP(w http.ResponseWriter, r *http.Request) { e.Metadata("").ServeHTTP(w, r) }

// Metadata returns a handler like the emulator's own, whose metadata server describes this instance.
func (e *Emulator) Metadata(instance string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
		answer := badRequest("The request body is incomplete or over %d bytes.", maxBodyBytes).response()
		if err == nil {
			answer = e.serve(r, body, instance)
		}
		if answer.status == lost.status {
			panic(http.ErrAbortHandler)
		}
		answer.setHeaders(w.Header())
		w.WriteHeader(answer.status)
		_, _ = w.Write(answer.body) // a client that has left needs no answer
	})
}

func (e *Emulator) serve(r *http.Request, body []byte, instance string) response {
	if r.URL.Path == "/" || strings.HasPrefix(r.URL.Path, "/computeMetadata/") {
		return e.serveMetadata(r, instance)
	}
	return e.serveAPI(r, body)
}

// Client returns a client that reaches the emulator in this process, whatever
// host a request names. It uses no socket, so it works under testing/synctest.
func (e *Emulator) Client() *http.Client { return &http.Client{Transport: transport{e}} }

type transport struct{ e *Emulator }

var errClosed = errors.New("the emulator is closed")

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		defer r.Body.Close()
		var err error
		if body, err = io.ReadAll(r.Body); err != nil {
			return nil, fmt.Errorf("read the request: %w", err)
		}
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	// As on a network, a request that was sent is served even if its sender gives up.
	answers, arrived := make(chan response, 1), asReceived(r)
	if !t.e.spawn(func() { answers <- t.e.serve(arrived, body, "") }) {
		return nil, errClosed
	}
	select {
	case <-r.Context().Done():
		return nil, r.Context().Err()
	case answer := <-answers:
		if err := r.Context().Err(); err != nil {
			return nil, err
		}
		return answer.received(r)
	}
}

// asReceived returns a copy with canonical header names, which the Compute library does not send.
func asReceived(r *http.Request) *http.Request {
	arrived := r.WithContext(r.Context())
	arrived.URL, arrived.Header = new(*r.URL), make(http.Header, len(r.Header))
	for name, values := range r.Header {
		arrived.Header[http.CanonicalHeaderKey(name)] = values
	}
	return arrived
}

func (e *Emulator) spawn(f func()) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.lifetime.Err() != nil {
		return false
	}
	e.inFlight.Go(f)
	return true
}

func (r response) received(request *http.Request) (*http.Response, error) {
	if r.status == lost.status {
		return nil, io.ErrUnexpectedEOF
	}
	header := make(http.Header, 3)
	r.setHeaders(header)
	return &http.Response{
		Status: strconv.Itoa(r.status) + " " + http.StatusText(r.status), StatusCode: r.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: header, Request: request,
		Body: io.NopCloser(bytes.NewReader(r.body)), ContentLength: int64(len(r.body)),
	}, nil
}
