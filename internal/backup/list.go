package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ErrNotFound means that there is no such backup.
var ErrNotFound = errors.New("no such backup")

// List returns the backups of a namespace, or of all if it is empty, sorted by replica and then newest first.
// A reader who may list contents also gets the backups of deleted namespaces, and the snapshot handles.
func List(ctx context.Context, reader client.Reader, namespace string) ([]Backup, error) {
	return list(ctx, reader, namespace, labels.Set{})
}

// ListScheduled is List for the backups of one SnapshotSchedule.
func ListScheduled(ctx context.Context, reader client.Reader, namespace, schedule string) ([]Backup, error) {
	return list(ctx, reader, namespace, labels.Set{ScheduleLabel: schedule})
}

// Find returns the backup of this name of each replica, ready or not, or ErrNotFound.
// If a namespace was deleted and made again, a replica can have several; the newest comes first.
func Find(ctx context.Context, reader client.Reader, namespace, name string) ([]Backup, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	found, err := list(ctx, reader, namespace, labels.Set{NameLabel: name})
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("%w: namespace %s has none named %s", ErrNotFound, namespace, name)
	}
	return found, err
}

// Resolve returns a backup with its snapshot handles, or ErrNotFound until the recovery controller has retained it.
// It takes the UID, and not the name, as proof that whoever asks for a restore could read the backup.
func Resolve(ctx context.Context, reader client.Reader, uid types.UID) (Backup, error) {
	contents, err := readContents(ctx, reader, labels.Set{UIDLabel: string(uid)})
	if err != nil {
		return Backup{}, err
	}
	for _, content := range contents {
		if b, ok := FromContent(content); ok && b.UID == uid {
			return b, nil
		}
	}
	return Backup{}, fmt.Errorf("%w: no retained content has UID %s", ErrNotFound, uid)
}

func list(ctx context.Context, reader client.Reader, namespace string, match labels.Set) ([]Backup, error) {
	var objects, contents []client.Object
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		objects, err = read(ctx, reader, namespace, match,
			&groupv1.VolumeGroupSnapshotList{}, &snapshotv1.VolumeSnapshotList{})
		return err
	})
	group.Go(func() (err error) {
		match := maps.Clone(match)
		if namespace != "" {
			match[NamespaceLabel] = namespace
		}
		if contents, err = readContents(ctx, reader, match); apierrors.IsForbidden(err) {
			return nil
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("list backups: %w", err)
	}
	return join(objects, contents), nil
}

// Newest returns the UIDs of the newest ready backup of each replica, among backups that are sorted as List's are.
// Replicas in two namespaces that had the same name are different ones.
func Newest(backups []Backup) map[types.UID]bool {
	type replica struct {
		namespace, name string
		namespaceUID    types.UID
	}
	newest, seen := map[types.UID]bool{}, map[replica]bool{}
	for _, b := range backups {
		if key := (replica{b.Namespace, b.Replica, b.Retention.NamespaceUID}); b.Ready && !seen[key] {
			newest[b.UID], seen[key] = true, true
		}
	}
	return newest
}

// join pairs snapshot objects with their contents. Where both exist, the content has the say.
func join(objects, contents []client.Object) []Backup {
	byUID := map[types.UID]Backup{}
	for _, content := range contents {
		if b, ok := FromContent(content); ok {
			byUID[b.UID] = b
		}
	}
	for _, object := range objects {
		b, ok := byUID[object.GetUID()]
		if !ok {
			b, ok = FromSnapshot(object)
		}
		if ok {
			b.Object = object
			byUID[b.UID] = b
		}
	}
	for _, content := range contents {
		if _, known := byUID[types.UID(content.GetLabels()[UIDLabel])]; known {
			continue
		}
		if b, ok := withoutRecord(content); ok {
			byUID[b.UID] = b
		}
	}
	backups := slices.Collect(maps.Values(byUID))
	sortBackups(backups)
	return backups
}

func readContents(ctx context.Context, reader client.Reader, match labels.Set) ([]client.Object, error) {
	return read(ctx, reader, "", match,
		&groupv1.VolumeGroupSnapshotContentList{}, &snapshotv1.VolumeSnapshotContentList{})
}

// read lists the objects that have NameLabel and match. A kind whose CRD is not installed has none.
// Objects from a cache are the cache's own.
func read(ctx context.Context, reader client.Reader, namespace string, match labels.Set, lists ...client.ObjectList) (
	objects []client.Object, err error,
) {
	selector, err := match.AsValidatedSelector()
	if err != nil {
		return nil, err
	}
	isBackup, _ := labels.NewRequirement(NameLabel, selection.Exists, nil) // the key is a valid constant
	options := &client.ListOptions{
		Namespace: namespace, LabelSelector: selector.Add(*isBackup), UnsafeDisableDeepCopy: new(true),
	}
	for _, list := range lists {
		err := reader.List(ctx, list, options)
		if isNotInstalled(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		_ = meta.EachListItem(list, func(item runtime.Object) error { // typed lists cannot fail
			objects = append(objects, item.(client.Object))
			return nil
		})
	}
	return objects, nil
}

// isNotInstalled reports whether a list failed because the cluster lacks the CRD.
func isNotInstalled(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }
