package state

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// RecoveryLease is the name of the Lease that the recovery controller's leader holds.
	RecoveryLease = "platter-recovery"
	// leaseLapsesAfter allows for a change of leader, which takes 15 s, and for clocks that differ.
	leaseLapsesAfter = time.Minute
)

// LeaseLapsed reports whether there are Leases of that name, and whether all of them have gone unrenewed.
func (s *State) LeaseLapsed(name string) (lapsed, found bool) {
	s.mustHave(Leases, "")
	var latest metav1.MicroTime
	for i := range s.Leases {
		if lease := &s.Leases[i]; lease.Name == name && lease.Spec.RenewTime != nil {
			found = true
			if latest.Before(lease.Spec.RenewTime) {
				latest = *lease.Spec.RenewTime
			}
		}
	}
	return found && s.Now.Sub(latest.Time) > leaseLapsesAfter, found
}

// RecoveryStopped reports whether the recovery controller has no leader. It is false if Leases could not be read.
func (s *State) RecoveryStopped() bool {
	lapsed, found := s.LeaseLapsed(RecoveryLease)
	return s.Unread[Leases] == nil && (lapsed || !found)
}
