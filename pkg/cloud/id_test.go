package cloud_test

import (
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/platter-csi/platter/pkg/cloud"
)

func TestVolumeIDs(t *testing.T) {
	for text, want := range map[string]cloud.DiskID{
		"projects/p/zones/us-central1-a/disks/d":             {Project: "p", Zone: "us-central1-a", Name: "d"},
		"projects/example.com:p/regions/us-central1/disks/d": {Project: "example.com:p", Region: "us-central1", Name: "d"},
		"project/p/zones/z/disk/d":                           {Project: "p", Zone: "z", Name: "d"},
		"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d": {
			Project: cloud.Unspecified, Zone: cloud.Unspecified, Name: "d",
		},
	} {
		if got, err := cloud.ParseDiskID(text); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"", "d", "projects/p/zones/z/disks/", "projects/p/zones/z/disks/d/resize",
		"projects/../zones/z/disks/d", "projects/p/zones/z/disks/d?alt=x",
		"projects/p/zones/z/disks/a|b", "projects/p/zones/z/disks/d\n",
		"projects/p/global/z/disks/d", "projects/p/zones/z/disks/" + strings.Repeat("d", 64),
	} {
		if _, err := cloud.ParseDiskID(text); cloud.KindOf(err) != cloud.Invalid {
			t.Errorf("%q: got %v, want it refused", text, err)
		}
	}
}

// FuzzIDs checks that an accepted ID stays text in a path and in a filter.
func FuzzIDs(f *testing.F) {
	for _, seed := range []string{
		"projects/p/zones/z/disks/d", "projects/a.b:c/regions/r/disks/d", "projects/p/zones/z/instances/n",
		"projects/p/global/images/i", "projects/p/global/snapshots/s",
		"projects/./zones/z/disks/d", `projects/p/zones/z/disks/d"`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		check := func(printed, name string, err error) {
			if err != nil {
				return
			}
			if u, err := url.Parse(printed); err != nil || u.Path != printed || path.Clean(printed) != printed ||
				path.Base(text) != name || regexp.QuoteMeta(name) != name {
				t.Errorf("accepted %q, and printed it as %q", text, printed)
			}
		}
		disk, err := cloud.ParseDiskID(text)
		check(disk.String(), disk.Name, err)
		instance, err := cloud.ParseInstanceID(text)
		check(instance.String(), instance.Name, err)
		snapshot, err := cloud.ParseSnapshotID(text)
		check(snapshot.String(), snapshot.Name, err)
	})
}

func TestRegionOf(t *testing.T) {
	for zone, want := range map[string]string{
		"us-central1-a": "us-central1", "u-germany-northeast1-a": "u-germany-northeast1",
		"us-central1": "", "a-b-c-d": "", "": "",
	} {
		if got, err := cloud.RegionOf(zone); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", zone, got, err, want)
		}
	}
}

func TestAttachmentIsJudgedByLink(t *testing.T) {
	disk := cloud.DiskID{Project: "ours", Zone: "us-central1-a", Name: "data"}
	sameName := cloud.DiskID{Project: "theirs", Zone: disk.Zone, Name: disk.Name}
	vm := cloud.Instance{Attachments: []cloud.Attachment{{Disk: sameName, DeviceName: "data"}}}
	if _, ok := vm.Attachment(disk); ok {
		t.Error("another project's disk was taken for ours because of its device name")
	}
	vm.Attachments = append(vm.Attachments, cloud.Attachment{Disk: disk, DeviceName: "persistent-disk-2"})
	if got, _ := vm.Attachment(disk); got.DeviceName != "persistent-disk-2" {
		t.Errorf("got %+v, want the attachment with our link", got)
	}
	if !disk.Same(cloud.DiskID{Project: "123456", Zone: disk.Zone, Name: disk.Name}) {
		t.Error("a handle that gives the project's number does not match the link")
	}
}
