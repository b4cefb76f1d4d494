package state_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/kube"
	"github.com/platter-csi/platter/internal/operator/operatortest"
	"github.com/platter-csi/platter/internal/state"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/emulator"
	fake "github.com/platter-csi/platter/test/fakecluster"
)

// failing answers the list of moves with an error.
type failing struct {
	client.Reader
	err error
}

func (f failing) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if _, moves := list.(*v1alpha1.VolumeMoveList); moves {
		return f.err
	}
	return f.Reader.List(ctx, list, options...)
}

func panics(lookUp func()) (panicked bool) {
	defer func() { panicked = recover() != nil }()
	lookUp()
	return false
}

func TestWhatWasNotReadDoesNotPassAsAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fake.New(t, fake.Config{})
		query := state.Query{Kinds: state.Workloads, Namespace: fake.Namespace}
		s, err := state.Load(t.Context(), c.Client, query)
		if err != nil || s.Claim(fake.Namespace, "absent") != nil {
			t.Fatal(err)
		}
		if !panics(func() { s.Volume("pv") }) || !panics(func() { s.Claim("other", "data") }) {
			t.Error("a kind or a namespace that was not read was taken to be empty")
		}

		resource := schema.GroupResource{Resource: "volumemoves"}
		s, err = state.Load(t.Context(), failing{c.Client, apierrors.NewNotFound(resource, "")}, query)
		if err != nil || s.Served(state.Moves) || len(s.Unread) > 0 {
			t.Errorf("a missing CRD must count as not served: %v", err)
		}
		forbidden := failing{c.Client, apierrors.NewForbidden(resource, "", nil)}
		if _, err := state.Load(t.Context(), forbidden, query); !apierrors.IsForbidden(err) {
			t.Errorf("a kind that is needed and forbidden gave %v", err)
		}
		query.Optional = state.Moves
		if s, err := state.Load(t.Context(), forbidden, query); err != nil || s.Unread[state.Moves] == nil {
			t.Errorf("a kind that is optional and forbidden must count as unread: %v", err)
		}
	})
}

func TestLookingUpOneDiskSaysNothingOfOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fake.New(t, fake.Config{})
		if _, err := c.Cloud.AddDisk(emulator.DiskSpec{Name: "there", Zone: fake.ZoneA}); err != nil {
			t.Fatal(err)
		}
		c.Cloud.SetLocation(fake.ZoneB, emulator.Unreachable)
		id := func(zone, name string) cloud.DiskID {
			return cloud.DiskID{Project: cloud.Unspecified, Zone: zone, Name: name}
		}
		there, gone, dark := id(fake.ZoneA, "there"), id(fake.ZoneA, "gone"), id(fake.ZoneB, "dark")
		s := state.New(state.Objects{}, state.GetDisks(t.Context(), c.NewProcess().Cloud, there, gone, dark))
		for disk, want := range map[cloud.DiskID]state.Presence{
			there: state.Present, gone: state.Gone, dark: state.Unchecked, id(fake.ZoneA, "other"): state.Unchecked,
		} {
			if _, got := s.Disk(disk); got != want {
				t.Errorf("disk %s has the presence %d, want %d", disk.Name, got, want)
			}
		}
		if s.Cloud.Err() == nil {
			t.Error("the zone that did not answer is no failure")
		}
	})
}

func TestTargetsResolveToWholeReplicas(t *testing.T) {
	w := operatortest.NewWorld(3)
	w.AddTemplate("wal")
	w.Pods, w.StatefulSets[0].Spec.Replicas = w.Pods[:2], new(int32(2))
	w.Claims = append(w.Claims, *fake.PVC("idle", "balanced"))
	for targets, want := range map[string]string{
		"pvc/wal-db-1":               "db-1 [data-db-1 wal-db-1] [wal-db-1];",
		"pvc/wal-db-1 pvc/data-db-1": "db-1 [data-db-1 wal-db-1] [data-db-1 wal-db-1];",
		"pvc/wal-db-2":               "db-2 [data-db-2 wal-db-2] [wal-db-2];",
		"pod/db-2 pvc/idle":          "db-2 [data-db-2 wal-db-2] [data-db-2 wal-db-2];idle [idle] [idle];",
		"pod/db-1 statefulset/db": "db-1 [data-db-1 wal-db-1] [data-db-1 wal-db-1];" +
			"db-0 [data-db-0 wal-db-0] [data-db-0 wal-db-0];db-2 [data-db-2 wal-db-2] [data-db-2 wal-db-2];",
		"pod/db-3":      `there is no pod "db-3" in namespace "shop"`,
		"pvc/data-db-3": `there is no pvc "data-db-3" in namespace "shop"`,
	} {
		var refs []kube.Ref
		for target := range strings.FieldsSeq(targets) {
			kind, name, _ := strings.Cut(target, "/")
			refs = append(refs, kube.Ref{Kind: kube.Kind(kind), Namespace: operatortest.Shop, Name: name})
		}
		got := ""
		replicas, err := w.State().Replicas(refs...)
		if err != nil {
			got = err.Error()
		}
		for _, r := range replicas {
			got += fmt.Sprintf("%s %v %v;", r.Name, r.Claims, r.Named)
		}
		if got != want {
			t.Errorf("%s gave %s, want %s", targets, got, want)
		}
	}
}
