package controller_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/platter-csi/platter/pkg/cloud/gce"
	"github.com/platter-csi/platter/pkg/driver/controller"
	"github.com/platter-csi/platter/pkg/emulator"
)

// replay asks the emulator once for each URL, so that a benchmark times the client alone.
type replay struct {
	emulator *http.Client
	bodies   sync.Map
}

func (r *replay) RoundTrip(req *http.Request) (*http.Response, error) {
	body, ok := r.bodies.Load(req.URL.String())
	if !ok {
		resp, err := r.emulator.Transport.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusOK {
			return resp, err
		}
		defer resp.Body.Close()
		if body, err = io.ReadAll(resp.Body); err != nil {
			return nil, err
		}
		r.bodies.Store(req.URL.String(), body)
	}
	reader := bytes.NewReader(body.([]byte))
	return &http.Response{StatusCode: http.StatusOK, ContentLength: reader.Size(), Body: io.NopCloser(reader)}, nil
}

// BenchmarkListVolumes reads every page of 10,000 disks, and encodes the replies as gRPC would.
func BenchmarkListVolumes(b *testing.B) {
	const disks = 10_000
	cloud := emulator.New(emulator.Config{})
	defer cloud.Close()
	for i := range disks {
		spec := emulator.DiskSpec{Name: fmt.Sprintf("pvc-%036d", i), Zone: zone("abc"[i%3 : i%3+1])}
		if _, err := cloud.AddDisk(spec); err != nil {
			b.Fatal(err)
		}
	}
	client, err := gce.New(b.Context(), gce.Config{
		Project: emulator.DefaultProject, Zone: emulator.DefaultZone,
		HTTPClient: &http.Client{Transport: &replay{emulator: cloud.Client()}},
	})
	if err != nil {
		b.Fatal(err)
	}
	defer client.Close()
	service := controller.New(client, controller.Config{})
	list := func() {
		listed := 0
		for req := new(csi.ListVolumesRequest); listed == 0 || req.StartingToken != ""; {
			page, err := service.ListVolumes(b.Context(), req)
			if err != nil {
				b.Fatal(err)
			}
			if _, err := proto.Marshal(page); err != nil {
				b.Fatal(err)
			}
			listed, req.StartingToken = listed+len(page.Entries), page.NextToken
		}
		if listed != disks {
			b.Fatalf("listed %d disks of %d", listed, disks)
		}
	}
	list()
	b.ReportAllocs()
	for b.Loop() {
		list()
	}
}
