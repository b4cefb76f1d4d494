package reconciler_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/internal/operator/reconciler"
	"github.com/platter-csi/platter/internal/state"
)

// slowServer takes a second to answer, with a PV that is named after the instant at which the list began.
type slowServer struct {
	client.Client
	lists atomic.Int32
}

func (s *slowServer) List(ctx context.Context, list client.ObjectList, _ ...client.ListOption) error {
	s.lists.Add(1)
	var pv corev1.PersistentVolume
	pv.Name = strconv.FormatInt(time.Now().UnixNano(), 10)
	list.(*corev1.PersistentVolumeList).Items = []corev1.PersistentVolume{pv}
	time.Sleep(time.Second)
	return ctx.Err()
}

func TestCallersShareAListButNeverOneThatBeganBeforeTheyAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowServer{}
		env := &reconciler.Env{Kube: server}
		var callers sync.WaitGroup
		for i := range 100 {
			time.Sleep(29 * time.Millisecond)
			callers.Go(func() {
				// This is the first caller of the second list.
				if i == 1 {
					ctx, cancel := context.WithCancel(t.Context())
					time.AfterFunc(time.Second/2, cancel)
					if _, err := env.LoadFresh(ctx, state.Volumes, ""); err == nil {
						t.Error("a caller that gave up got an answer")
					}
					return
				}
				asked := time.Now().UnixNano()
				s, err := env.LoadFresh(t.Context(), state.Volumes, "")
				if err != nil {
					t.Errorf("caller %d: %v", i, err)
				} else if began, _ := strconv.ParseInt(s.Volumes[0].Name, 10, 64); began < asked {
					t.Errorf("caller %d got a list that began %s before it asked", i, time.Duration(asked-began))
				}
			})
		}
		callers.Wait()
		if lists := server.lists.Load(); lists != 4 {
			t.Errorf("100 callers in three seconds took %d lists, want 4", lists)
		}
	})
}
