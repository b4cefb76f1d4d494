package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// ClassLabel is "true" on the snapshot class and the group snapshot class that backups use by default.
const ClassLabel = v1alpha1.Group + "/backup-class"

// Classes are the snapshot classes of one driver.
type Classes struct {
	driver string
	// wanted is the name that the user gave, or empty.
	wanted        string
	single, group classList
	// otherDriver is true if the driver of this name is known not to be Platter's.
	otherDriver bool
}

type classList struct {
	kind string
	// unread is true if the reader may not list the kind.
	unread                  bool
	all, labelled, defaults []string
}

// ReadClasses reads the driver's classes. If wanted is not empty, backups use the class of that name.
func ReadClasses(ctx context.Context, reader client.Reader, driver, wanted string) (Classes, error) {
	c := Classes{driver: driver, wanted: wanted}
	c.single.kind, c.group.kind = "VolumeSnapshotClass", "VolumeGroupSnapshotClass"
	var singles snapshotv1.VolumeSnapshotClassList
	var groups groupv1.VolumeGroupSnapshotClassList
	if err := errors.Join(c.single.read(ctx, reader, &singles), c.group.read(ctx, reader, &groups)); err != nil {
		return c, fmt.Errorf("list snapshot classes: %w", err)
	}
	var installed storagev1.CSIDriver
	if reader.Get(ctx, client.ObjectKey{Name: driver}, &installed) == nil {
		c.otherDriver = installed.Labels["app.kubernetes.io/name"] != "platter"
	}
	for _, class := range singles.Items {
		if class.Driver == driver {
			c.single.add(&class, "snapshot.storage.kubernetes.io/is-default-class")
		}
	}
	for _, class := range groups.Items {
		if class.Driver == driver {
			c.group.add(&class, "groupsnapshot.storage.kubernetes.io/is-default-class")
		}
	}
	return c, nil
}

func (l *classList) read(ctx context.Context, reader client.Reader, into client.ObjectList) error {
	err := reader.List(ctx, into)
	l.unread = apierrors.IsForbidden(err)
	if l.unread || isNotInstalled(err) {
		return nil
	}
	return err
}

func (l *classList) add(class client.Object, defaultAnnotation string) {
	l.all = append(l.all, class.GetName())
	if class.GetLabels()[ClassLabel] == "true" {
		l.labelled = append(l.labelled, class.GetName())
	}
	if class.GetAnnotations()[defaultAnnotation] == "true" {
		l.defaults = append(l.defaults, class.GetName())
	}
}

const noClassAdvice = "install the snapshot CRDs and controller, then upgrade the chart, which makes one"

// choose returns the class for a backup of these PVCs. Empty leaves the choice to the snapshot controller.
func (c Classes) choose(claims []string) (string, error) {
	list := c.single
	if len(claims) > 1 {
		list = c.group
	}
	switch {
	// Someone who names a class may run Platter from manifests of their own.
	case len(claims) > 1 && c.otherDriver && (c.wanted == "" || len(list.all) == 0):
		return "", fmt.Errorf("PVCs %s must be cut at one instant, which needs Platter's driver; "+
			"the GCE PD CSI driver can back up only a replica with a single PVC", strings.Join(claims, ", "))
	case list.unread:
		return c.wanted, nil
	case len(list.all) == 0 && len(claims) > 1:
		return "", fmt.Errorf("PVCs %s must be cut at one instant, which needs Platter's driver and a %s for %s; %s",
			strings.Join(claims, ", "), list.kind, c.driver, noClassAdvice)
	case len(list.all) == 0:
		return "", fmt.Errorf("the cluster has no %s for %s; %s", list.kind, c.driver, noClassAdvice)
	case c.wanted != "":
		return c.wanted, list.check(c.wanted)
	}
	for _, candidates := range [][]string{list.labelled, list.defaults, list.all} {
		if len(candidates) == 1 {
			return candidates[0], nil
		}
	}
	return "", fmt.Errorf("there is more than one %s (%s); name one, or label one %s=true",
		list.kind, strings.Join(list.all, ", "), ClassLabel)
}

func (l classList) check(name string) error {
	if slices.Contains(l.all, name) {
		return nil
	}
	return fmt.Errorf("the driver has no %s %.80q, only %s", l.kind, name, strings.Join(l.all, ", "))
}
