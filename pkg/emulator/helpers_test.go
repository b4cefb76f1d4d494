package emulator_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"github.com/platter-csi/platter/pkg/emulator"
)

const (
	project = emulator.DefaultProject
	region  = emulator.DefaultRegion
	zoneA   = "us-central1-a"
	zoneB   = "us-central1-b"

	inA      = "projects/sandbox/zones/us-central1-a"
	inB      = "projects/sandbox/zones/us-central1-b"
	inRegion = "projects/sandbox/regions/us-central1"
	inGlobal = "projects/sandbox/global"
	links    = "https://www.googleapis.com/compute/v1/"
	replicas = `"replicaZones":["zones/us-central1-a","zones/us-central1-b"]`
)

// cloud is an emulator with two ways in: the official client, and plain JSON.
type cloud struct {
	*emulator.Emulator
	t *testing.T
}

// inCloud runs a test on a fake clock.
func inCloud(t *testing.T, config emulator.Config, test func(c cloud)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := cloud{emulator.New(config), t}
		defer c.Close()
		test(c)
	})
}

func official[C any](c cloud, open func(context.Context, ...option.ClientOption) (C, error)) C {
	c.t.Helper()
	return must(open(c.t.Context(), option.WithHTTPClient(c.Client()),
		option.WithEndpoint("http://emulator.invalid")))(c.t)
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c cloud) equal(what string, got, want any) {
	c.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		c.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// send takes a request such as "GET projects/P/zones/Z/disks". A path that starts with a slash is sent as it is.
func (c cloud) send(request, body string) (int, []byte, error) {
	verb, path, _ := strings.Cut(request, " ")
	if !strings.HasPrefix(path, "/") {
		path = "/compute/v1/" + path
	}
	r := must(http.NewRequestWithContext(c.t.Context(), verb,
		"http://emulator.invalid"+path, strings.NewReader(body)))(c.t)
	answer, err := c.Client().Do(r)
	if err != nil {
		return 0, nil, err
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	return answer.StatusCode, text, err
}

// reply holds what tests read from any kind of answer.
type reply struct {
	Name, Status, SelfLink, NextPageToken, StartTime string
	Items                                            json.RawMessage
	Unreachables                                     []string
	Error                                            struct {
		Errors []struct{ Reason, Code, Message string }
	}
	httpStatus int
}

func (c cloud) call(request, body string) reply {
	c.t.Helper()
	status, text, err := c.send(request, body)
	check(c.t, err)
	r := reply{httpStatus: status}
	check(c.t, json.Unmarshal(text, &r))
	return r
}

// await returns "ok", a refusal such as "404 notFound", or an operation's error code.
func (c cloud) await(r reply) string {
	c.t.Helper()
	for r.httpStatus == http.StatusOK && strings.HasPrefix(r.Name, "operation-") && r.Status != "DONE" {
		r = c.call("POST "+strings.TrimPrefix(r.SelfLink, "https://www.googleapis.com")+"/wait", "")
	}
	switch {
	case r.httpStatus != http.StatusOK:
		return strconv.Itoa(r.httpStatus) + " " + r.Error.Errors[0].Reason
	case len(r.Error.Errors) > 0:
		return r.Error.Errors[0].Code
	}
	return "ok"
}

// expect sends a request and checks how it ends, in the words of await.
func (c cloud) expect(want, request, body string) {
	c.t.Helper()
	first := c.call(request, body)
	if got := c.await(first); got != want {
		c.t.Errorf("%s %s: got %s, want %s %v", request, body, got, want, first.Error.Errors)
	}
}

func (c cloud) addDisk(spec emulator.DiskSpec) string {
	c.t.Helper()
	return must(c.AddDisk(spec))(c.t)
}

func (c cloud) addInstance(spec emulator.InstanceSpec) string {
	c.t.Helper()
	return must(c.AddInstance(spec))(c.t)
}

func (c cloud) disk(path string) emulator.Disk {
	c.t.Helper()
	d, ok := c.Disk(path)
	if !ok {
		c.t.Fatalf("no disk %s", path)
	}
	return d
}

func source(disk, deviceName string) string {
	return `{"source":"` + disk + `","deviceName":"` + deviceName + `"}`
}

// finished waits for what a call of the official client began.
func (c cloud) finished(op *compute.Operation, err error) *computepb.Operation {
	c.t.Helper()
	check(c.t, err)
	check(c.t, op.Wait(c.t.Context()))
	return op.Proto()
}

func reason(err error) string {
	if e, ok := errors.AsType[*googleapi.Error](err); ok && len(e.Errors) > 0 {
		return e.Errors[0].Reason
	}
	return ""
}

// text returns the body of an answer.
func (c cloud) text(request string) string {
	c.t.Helper()
	_, body, err := c.send(request, "")
	check(c.t, err)
	return string(body)
}
