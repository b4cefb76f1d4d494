//go:build linux

package node

import (
	"context"
	"errors"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	pvcRetryInterval = 5 * time.Minute
	// pvcWait is how long a scrape waits for the names of new volumes. Any that come later are in the next one.
	pvcWait = 2 * time.Second
)

// pvcLookup is the PVC of a volume, which no CSI call names. It is read from the PV.
type pvcLookup struct {
	namespace, name string
	// final is true after an answer, even one without a PVC. triedAt is zero before the first attempt has ended.
	final   bool
	triedAt time.Time
}

// lookUpPVCs costs one request for each newly mounted volume, and none unless metrics are scraped.
func (s *Service) lookUpPVCs() {
	s.pvcLookups.start(cloud.DiskID{}, "", func() (struct{}, error) {
		for id, known := range s.states.all() {
			if known.pvName() != "" && !known.pvc.final && time.Since(known.pvc.triedAt) > pvcRetryInterval {
				found := s.lookUpPVC(known.pvName())
				s.states.update(id, func(v *volumeState) { v.pvc = found })
			}
		}
		return struct{}{}, nil
	}).endsWithin(pvcWait)
}

func (s *Service) lookUpPVC(pvName string) pvcLookup {
	if s.config.NodeName == "" {
		return pvcLookup{final: true, triedAt: time.Now()}
	}
	var pv struct {
		Spec struct {
			ClaimRef struct{ Namespace, Name string }
		}
	}
	err := getObject(context.Background(), "persistentvolumes", pvName, &pv)
	final := err == nil || errors.Is(err, errNoSuchObject) // an inline volume has no PV
	if !final {
		s.config.Log.Warn("a volume's metrics lack the name of its PVC", "pv", pvName, "error", err)
	}
	return pvcLookup{namespace: pv.Spec.ClaimRef.Namespace, name: pv.Spec.ClaimRef.Name, final: final, triedAt: time.Now()}
}
