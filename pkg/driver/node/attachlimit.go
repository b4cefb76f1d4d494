//go:build linux

package node

import (
	"context"
	"errors"
	"strconv"

	"github.com/platter-csi/platter/pkg/cloud"
)

// attachLimit is how many disks the scheduler may send to this node. A pod beyond the machine's limit would be stuck
// here for good, while one beyond a limit that is too low goes to another node.
func (s *Service) attachLimit(ctx context.Context, machineType, override string) int64 {
	s.limitBasis.Store(int32(limitIsFinal))
	machine := cloud.LookupMachine(machineType)
	if override != "" {
		limit, err := strconv.ParseInt(override, 10, 64)
		if err == nil && limit >= 1 && limit <= cloud.MaxAttachLimit && !machine.SharedCore {
			return limit
		}
		s.config.Log.WarnContext(ctx,
			"ignoring the attach limit's override: it must be from 1 to the maximum, on a machine without shared cores",
			"label", cloud.AttachLimitLabel, "value", override, "maximum", cloud.MaxAttachLimit, "machineType", machineType)
	}
	if machine.CautiousLimit {
		s.config.Log.WarnContext(ctx,
			"unknown machine family, so the attach limit is cautious; set the label on the Node to raise it",
			"machineType", machineType, "limit", machine.AttachLimit, "label", cloud.AttachLimitLabel)
	}
	if machine.HyperdiskAttachLimit() == machine.AttachLimit || s.config.NodeName == "" {
		return machine.AttachLimit
	}
	basis, err := readLimitBasis(ctx)
	s.limitBasis.Store(int32(basis))
	if basis == noHyperdiskClass {
		return machine.AttachLimit
	}
	if err != nil {
		s.config.Log.WarnContext(ctx, "registering with the limit for Hyperdisks, until the StorageClasses can be read",
			"limit", machine.HyperdiskAttachLimit(), "error", err)
	}
	return machine.HyperdiskAttachLimit()
}

// limitBasis says what could still change the attach limit of a machine that takes fewer Hyperdisks than other disks.
type limitBasis int32

const (
	// limitIsFinal also holds once there is a class for Hyperdisks, since its volumes can outlive it.
	limitIsFinal limitBasis = iota
	noHyperdiskClass
	classesUnknown
)

func readLimitBasis(ctx context.Context) (limitBasis, error) {
	var classes struct {
		Items []struct{ Parameters map[string]string }
	}
	// With this version the API server answers from its cache.
	if err := get(ctx, "/apis/storage.k8s.io/v1/storageclasses?resourceVersion=0", &classes); err != nil {
		return classesUnknown, err
	}
	for _, class := range classes.Items {
		if cloud.MakesHyperdisks(class.Parameters) {
			return limitIsFinal, nil
		}
	}
	return noHyperdiskClass, nil
}

// awaitOtherLimit returns once the StorageClasses are no longer as they were when the driver registered.
func (s *Service) awaitOtherLimit(ctx context.Context) error {
	for pause := firstRetry; sleep(ctx, pause); pause = min(2*pause, maxRetry) {
		registered := limitBasis(s.limitBasis.Load())
		if !s.Registered() || registered == limitIsFinal {
			continue
		}
		if now, err := readLimitBasis(ctx); err == nil && now != registered {
			return errors.New("the StorageClasses decide this machine's attach limit, and are not as they were")
		}
	}
	return nil
}
