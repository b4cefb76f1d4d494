//go:build linux

package node

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/platter-csi/platter/internal/host"
	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

const sizeCheckInterval = time.Second

// Watch finds the volumes that were mounted before the plugin started. Then, until ctx ends, it grows each
// filesystem as soon as its disk has grown. The kubelet would ask for that only at the pod's next periodic
// sync, up to a minute and a half later, when a volume that was nearly full may have run out.
func (s *Service) Watch(ctx context.Context) {
	if err := s.findMountedVolumes(); err != nil {
		s.config.Log.WarnContext(ctx, "volumes that are already mounted will be known once the kubelet asks for them",
			"error", err)
	}
	var growths diskCalls[struct{}]
	for sleep(ctx, sizeCheckInterval) {
		for id, known := range s.states.all() {
			if !known.writable {
				continue
			}
			if size, err := known.device.Size(); err == nil && size > known.grownTo {
				// One disk that hangs must not hold up the others.
				growths.start(id, "", func() (struct{}, error) { return struct{}{}, s.growToDisk(ctx, id, size) }).
					endsWithin(headStart)
			}
		}
	}
}

func (s *Service) growToDisk(ctx context.Context, id cloud.DiskID, size int64) error {
	return s.withLock(ctx, id, func() error {
		known := s.states.read(id)
		if !known.writable {
			return nil // it has been unstaged meanwhile
		}
		m, mounted, err := host.MountAt(known.stagingPath)
		if mounted && m.Of(known.device) && !m.Family.MountOnly() {
			err = s.grow(ctx, known.device, m)
			s.states.recordAttempt(id, err)
		}
		if host.ReasonOf(err) != host.FilesystemFrozen { // after any other failure, retrying is left to the kubelet
			s.states.update(id, func(v *volumeState) { v.grownTo = size })
		}
		return err
	})
}

// findMountedVolumes goes by the file that the kubelet keeps next to each mount point of a CSI volume.
func (s *Service) findMountedVolumes() error {
	const stagingName, podName = "globalmount", "mount"
	mounts, err := host.MountsNamed(stagingName, podName)
	for _, m := range mounts {
		var data struct{ DriverName, VolumeHandle string }
		text, err := os.ReadFile(filepath.Join(filepath.Dir(m.Path), "vol_data.json"))
		if err != nil || json.Unmarshal(text, &data) != nil || data.DriverName != s.config.DriverName {
			continue
		}
		id, idErr := driver.ParseVolumeID(data.VolumeHandle)
		device, deviceErr := m.Device()
		switch {
		case idErr != nil || deviceErr != nil:
		case filepath.Base(m.Path) == stagingName:
			s.states.recordStaged(id, m.Path, device, !m.ReadOnly)
		default:
			s.states.recordPublished(id, m.Path, device)
		}
	}
	return err
}
