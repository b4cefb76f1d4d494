//go:build linux

package host

import "context"

// checkExt makes only the repairs that e2fsck considers safe without asking, and
// then grows the filesystem if it cannot grow once mounted. XFS and btrfs
// check themselves as they mount.
func (h *Host) checkExt(ctx context.Context, d Device, found contents) error {
	const corrected = 1 | 2 // every other bit of the status is a failure
	offline := growsOffline(found)
	mode, queue := "-p", h.heavy
	switch {
	case found.growthMarked:
		// An interrupted resize2fs leaves its own bookkeeping in a state that -p
		// refuses. The filesystem passed a full check just before, and no file moved.
		mode = "-fy"
	case offline:
		mode = "-fp" // resize2fs insists on a full check
	case !found.super.fullCheckLikely:
		queue = h.light
	}
	output, err := e2fsck.run(ctx, queue, mode, d.Path())
	switch code := exitCode(err); {
	case code < 0:
		return toolFailed(err, FilesystemErrors, "%s was not mounted, because its check did not finish", d)
	case code&^corrected != 0:
		return toolFailed(err, FilesystemErrors,
			"%s failed its check and was not mounted; take a snapshot, then run `e2fsck %[1]s` on the node", d)
	case code != 0:
		h.log.WarnContext(ctx, "e2fsck repaired the filesystem", "device", d.Path(), "output", output)
	}
	if offline {
		// The check may have outlasted the caller, and a retry would have to repeat it.
		return h.growUnmounted(context.WithoutCancel(ctx), d, found)
	}
	if found.growthMarked {
		return growthMarker(found.size, found.super).clear(d)
	}
	return nil
}
