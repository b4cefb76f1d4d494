package schedule_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/test/fakecluster"
)

// The plugin's snapshot commands are tested here, because they need the controller to retain what they take.

func TestSnapshotBacksUpEachReplicaOnceAndSnapshotsListsThem(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.contains(r.plugin(0, "snapshot sts/db --name first --dry-run"), "db-1", "data-db-1,wal-db-1")
		r.contains(r.plugin(0, "snapshots"), "No backups")

		// A PVC stands for its whole replica.
		r.contains(r.plugin(0, "snapshot pvc/WAL-db-0 --name First --wait=false"), "db-0: cut at")
		r.wantReady("db-0")
		r.contains(r.plugin(0, "snapshot statefulset/db --name first"), "db-0: has a backup", "db-1: ready")
		r.equal(len(r.Cloud.InstantSnapshotGroups()), 2)
		r.wantNoLeak()

		var listed []struct {
			Name, Replica string
			Claims        []string
			Ready         bool
		}
		r.check(json.Unmarshal([]byte(r.plugin(0, "snapshots pvc/data-db-1 -o json")), &listed))
		if len(listed) != 1 || !listed[0].Ready || listed[0].Replica != "db-1" || len(listed[0].Claims) != 2 {
			r.t.Errorf("listed %+v", listed)
		}
		r.contains(r.plugin(0, "snapshots sts/d"), "No backups")

		r.contains(r.plugin(2, "snapshots delete first"), "nothing was changed")
		r.plugin(0, "snapshots delete first pod/db-1 --yes")
		time.Sleep(time.Minute)
		r.wantReady("db-0", "first")
		r.wantReady("db-1")
		r.wantNoLeak()
	})
}

func TestSnapshotRefusesWhatItCannotDo(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.Create(fakecluster.PVC("unbound", "balanced"))
		for commandLine, words := range map[string]string{
			"snapshot":                            "name what to work on",
			"snapshot pod/db-9":                   "there is no pod",
			"snapshot pod/db-0 --name v1.2":       "letters, digits and dashes",
			"snapshot pod/db-0 pvc/unbound":       "not bound",
			"snapshot pod/db-0 --class slow":      "only backup",
			"snapshot pod/db-0 --driver-name nfs": "nothing to back up",
			"snapshots delete nothing --yes":      "there is no backup",
		} {
			r.contains(r.plugin(2, commandLine), words)
		}
		r.equal(len(r.backups()), 0)

		r.check(r.Cloud.DeleteDisk(r.PV("wal-db-1").Spec.CSI.VolumeHandle))
		r.contains(r.plugin(1, "snapshot sts/db --name half"), "db-0: ready", "was not found", "snapshots delete half")
	})
}

func TestWithTheIncumbentOnlyASinglePVCIsBackedUp(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.Create(&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: cloud.DefaultDriverName}})
		r.Create(fakecluster.PVC("files", "balanced"), fakecluster.Pod("web-x7k2", "files"))
		r.AwaitReady("web-x7k2")
		r.contains(r.plugin(2, "snapshot pod/db-0"), "one instant, which needs Platter's driver")
		r.contains(r.plugin(0, "snapshot pod/web-x7k2 --name one"), "files: ready")
		r.contains(r.plugin(0, "snapshots pod/web-x7k2"), "one", "Ready")
	})
}

func TestBackupThatIsTakenWhileTheControllerIsDownOutlivesItsNamespace(t *testing.T) {
	scenario(t, func(r *fixture) {
		r.Create(fakecluster.PVC("files", "balanced"), fakecluster.Pod("web", "files"))
		r.AwaitReady("web")
		r.controller.Kill()
		r.plugin(0, "snapshot pod/db-0 pod/web --name last")
		// Someone who may not write contents is told that the backup is not safe yet.
		r.contains(r.pluginAs(namespaced{r.Client}, 1, "snapshot pod/db-1 --name mine --class backup"), "has not retained")
		r.deleteNamespace()
		r.restart(0)
		time.Sleep(time.Hour)
		r.wantReady("db-0", "last")
		r.wantReady("files", "last")
		r.wantNoLeak()
	})
}

// namespaced is a user who may read nothing outside a namespace.
type namespaced struct{ client.Client }

func (n namespaced) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if key.Namespace == "" {
		return apierrors.NewForbidden(schema.GroupResource{}, key.Name, errors.New("at the cluster scope"))
	}
	return n.Client.Get(ctx, key, into)
}

func (n namespaced) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if (&client.ListOptions{}).ApplyOptions(options).Namespace == "" {
		return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("at the cluster scope"))
	}
	return n.Client.List(ctx, list, options...)
}

func TestUserOfOneNamespaceTakesBackupsAndSeesNoneOfItsFormerOwner(t *testing.T) {
	scenario(t, func(r *fixture) {
		user := namespaced{r.Client}
		if out := r.pluginAs(user, 0, "snapshot pod/db-0 --name mine --class backup"); strings.Contains(out, "retained") {
			r.t.Errorf("the user cannot know that: %s", out)
		}
		r.wantReady("db-0", "mine")
		r.wantNoLeak()
		r.deleteNamespace()
		r.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: shop}})
		r.contains(r.pluginAs(user, 0, "snapshots"), "No backups")
		r.contains(r.plugin(0, "snapshots"), "mine")
	})
}
