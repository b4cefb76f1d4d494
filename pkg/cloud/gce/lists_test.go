package gce

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
)

func TestListsEndWithTheirContext(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		r.cloud.SetLocation(zoneB, emulator.Hanging)
		ctx := r.within(time.Second)
		_, err := r.ListDisks(ctx, 0, "")
		if deadline, _ := ctx.Deadline(); !errors.Is(err, ctx.Err()) || time.Now().After(deadline) {
			t.Errorf("got %v, %s after the deadline", err, time.Since(deadline))
		}
	})
}

func TestEveryDiskIsListedOnceAtAnyPageSize(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		const disks = 1200
		for i := range disks - 1 { // and the boot disk
			must(r.cloud.AddDisk(emulator.DiskSpec{Name: fmt.Sprint("d", i), Zone: []string{zoneA, zoneA, zoneB}[i%3]}))(t)
		}
		for _, limit := range []int{0, 3, 499, 100000} {
			seen := map[cloud.DiskID]bool{}
			listed := listAll(t, func(token string) ([]cloud.ListedDisk, string, error) {
				page, err := r.restarted().ListDisks(t.Context(), limit, token)
				if limit > 0 && len(page.Disks) > limit {
					t.Errorf("%d disks for a limit of %d", len(page.Disks), limit)
				}
				return page.Disks, page.Next, err
			})
			for _, disk := range listed {
				seen[disk.ID] = true
			}
			if len(listed) != disks || len(seen) != disks {
				t.Errorf("limit %d: listed %d disks, %d of them distinct", limit, len(listed), len(seen))
			}
		}
		for _, token := range []string{"x", cursor{"../instances": ""}.token(), cursor{zoneA: "stale"}.token()} {
			if _, err := r.ListDisks(t.Context(), 0, token); !errors.Is(err, ErrBadToken) {
				t.Errorf("token %q: got %v", token, err)
			}
		}
	})
}

func TestListGivesTheProjectsIDEvenIfItsNumberIsConfigured(t *testing.T) {
	emulated(t, func(t *testing.T, r rig) {
		want := r.zonalDisk().Listed()
		for _, project := range []string{r.project, "100000000001"} { // the emulator's first number
			r.vm.Project = project
			listed := must(r.restarted().ListDisks(t.Context(), 0, ""))(t).Disks
			if !slices.ContainsFunc(listed, func(d cloud.ListedDisk) bool { return reflect.DeepEqual(d, want) }) {
				t.Errorf("in project %s, %+v is not among %+v", project, want, listed)
			}
		}
	})
}
